"""The first run of a model, which settles its device and the dtypes of its inputs."""

import re
from dataclasses import replace
from itertools import combinations, islice

import torch

from ic_tool.backends.backend import InputMismatchError
from ic_tool.backends.torch.devices import is_out_of_memory
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.runner import Runner, cause_of
from ic_tool.backends.torch.trace import Trace, record
from ic_tool.core.preprocessing import Inputs

CPU = torch.device("cpu")
_MOST_CASTS = 32


def first_run(model: Model, inputs: Inputs, device: torch.device) -> tuple[Runner, Trace]:
    """A model that fails on the device and runs on the CPU stays there, and `model.failed_on` says why."""
    if device.type == "cpu" or model.cpu_only or device in model.failed_on:
        return _with_casts(Runner(model.on(CPU), CPU), inputs)
    try:
        return _with_casts(Runner(model.on(device), device), inputs)
    except (InputMismatchError, RuntimeError, TypeError) as error:  # the last: a dtype that the device lacks
        cause, has_no_room = cause_of(error.__cause__ or error), is_out_of_memory(error)
    try:
        found = _with_casts(Runner(model.on(CPU), CPU), inputs)
    except InputMismatchError:
        if not has_no_room:
            model.on(device)  # where it may have been studied on other inputs
        raise
    model.failed_on[device] = cause
    return found


def _with_casts(runner: Runner, inputs: Inputs) -> tuple[Runner, Trace]:
    """Whole numbers may be token ids, or features that happen to be whole."""
    whole = [key for key, tensor in runner.place(inputs).items() if not tensor.is_floating_point()]
    casts = (each for size in range(len(whole) + 1) for each in combinations(whole, size))
    refusals = []
    for keys in islice(casts, _MOST_CASTS):
        try:
            return (trial := replace(runner, as_floats=frozenset(keys))), record(trial, inputs)
        except InputMismatchError as refusal:
            refusals.append(refusal)
    # Of the attempts, those that failed only for their dtype say the least.
    raise min(refusals, key=lambda refusal: bool(re.search("dtype|scalar type", str(refusal))))
