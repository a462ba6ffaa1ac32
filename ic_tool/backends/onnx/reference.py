"""onnxruntime on the untouched file is the reference. What ictool makes of a graph is held to it on the user's rows."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

import torch
from torch import Tensor

from ic_tool.backends.backend import PROBE_ROWS, InputMismatchError
from ic_tool.backends.batches import cycled
from ic_tool.backends.onnx.module import OnnxModule
from ic_tool.backends.onnx.operators import LAYERS, RESHAPES
from ic_tool.backends.onnx.train_mode import random_operators
from ic_tool.backends.scores import LEAST_PROBABILITY
from ic_tool.backends.torch.activations import activate
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.network import Network
from ic_tool.backends.torch.outputs import Request
from ic_tool.backends.torch.placement import CPU, first_run
from ic_tool.checkpoints.onnx_file import OnnxCheckpoint
from ic_tool.core.choices import Activation
from ic_tool.core.errors import listing
from ic_tool.core.messages import Doubt, doubt
from ic_tool.core.preprocessing import Inputs

_SMALL = 1e-4  # onnxruntime's sigmoid and float16 keep few digits of a probability below this


def held_to_reference(
    study: Callable[..., Network],
    model: Model,
    sample: Inputs,
    device: torch.device,
    request: Request,
    others: Iterable[Inputs] = (),
) -> Network:
    """The model's study. Where that differs from the reference on the sample or the others, it is the reference's.

    Any model but an ONNX one is its own reference.
    """
    if not isinstance(module := model.module, OnnxModule):
        return study(model, sample, device, request)
    reference = _with_batch_that_runs(untouched(model) if module.steps else model, sample)
    model = replace(model, fixed_batch=reference.fixed_batch)
    if operators := _random_by(reference, sample):
        cause = f"it draws random numbers ({listing(operators)}). Call `model.eval()`, then export it again"
        said = doubt(Doubt.MODEL, f"{model.checkpoint.name}: these figures are those of one draw, since {cause}.")
        model = replace(untouched(model, cause), messages=(*model.messages, said))
        return replace(study(model, sample, device, request), is_random=True)
    if not module.steps:
        return study(model, sample, device, request)
    with suppress(InputMismatchError):  # the reference has run on these rows, so the fault is in the repeating
        network = study(model, sample, device, request)
        if is_reference_of(network, {}, reference, sample, others):
            if network.readout.layers:
                return network
            runner = replace(network.runner, model=reference)  # with no head to change, nothing need be read out
            return replace(network, runner=runner, least_probability=LEAST_PROBABILITY)
        request = replace(request, head=network.output.removeprefix("output.") if len(module.scores) > 1 else None)
    return study(untouched(model, why_it_differs(module)), sample, device, request)


def untouched(model: Model, limit: str = "onnxruntime runs it") -> Model:
    """`limit` says why its head is then not to be changed."""
    assert isinstance(model.checkpoint, OnnxCheckpoint)
    module = OnnxModule(model.checkpoint, limit)
    return replace(model, module=module, attributes={}, code_digest=f"{model.code_digest} untouched")


def why_it_differs(module: OnnxModule) -> str:
    if module.quantised:
        return (
            f"its quantised layers ({module.quantised}) give other values once the head's input is read out. "
            "Calibrate the model before it is quantised"
        )
    operators = dict.fromkeys(step.operator for step in module.steps.values())
    suspects = [each for each in operators if each not in (*LAYERS, *RESHAPES)] or list(operators)
    return (
        f"onnxruntime gives other outputs than ictool gets from its last steps ({listing(suspects)}). "
        "Export it without those, or calibrate the model that it was exported from"
    )


def is_reference_of(
    network: Network, changes: Mapping[str, Tensor], reference: Model, sample: Inputs, others: Iterable[Inputs]
) -> bool:
    """Whether it gives what the network would, had it those changes."""
    module = network.model.module
    assert isinstance(module, OnnxModule)
    # Reading a value out can change which integer kernel runs, and kernels differ only on the rows that saturate them.
    for inputs in chain([sample], others if module.quantised and network.readout.layers else islice(others, 2)):
        try:
            expected = network.outputs_of(reference, inputs)
        except InputMismatchError:
            if inputs is sample:
                raise
            continue  # some graphs fail on a batch of one
        # A position's features are dear, and until the head changes its logits show as much.
        is_enough = network.layout.position_axes and not changes
        if not _agrees(
            network, network.logits(inputs) if is_enough else network.logits_with(changes, inputs), expected
        ):
            return False
    return True


def _agrees(network: Network, logits: Tensor, reference: Tensor) -> bool:
    """Whether the reference's outputs are those of these logits, but for rounding."""
    if logits.numel() != reference.numel():
        return False
    stored = network.model.checkpoint.tensors
    is_half = any(stored[name].dtype == torch.float16 for name in network.model.attributes)
    size = float(logits.nan_to_num(0, 0, 0).abs().max())
    ours, theirs = activate(logits.double(), network.activation), reference.double().reshape(logits.shape)
    if network.activation in (Activation.SOFTMAX, Activation.SIGMOID):  # or two sure answers would always agree
        ours, theirs, size = (ours + _SMALL).log(), (theirs + _SMALL).log(), max(size, 1.0)
    return torch.allclose(ours, theirs, rtol=0, atol=(8e-3 if is_half else 1e-3) * size + 1e-30, equal_nan=True)


def _with_batch_that_runs(reference: Model, sample: Inputs) -> Model:
    """A graph may declare a free number of rows, and still be built for one."""

    def keeps_rows(rows: int) -> bool:
        outputs = first_run(reference, cycled(sample, rows), CPU)[1].outputs
        return any(each.tensor.shape[:1] == (rows,) for each in outputs.values())

    refusal = None
    try:
        if keeps_rows(reference.fixed_batch or PROBE_ROWS):
            return reference
    except InputMismatchError as error:
        refusal = error
    with suppress(InputMismatchError):
        if keeps_rows(1):
            return replace(reference, fixed_batch=1)
    if refusal:
        raise refusal
    return reference


def _random_by(reference: Model, sample: Inputs) -> list[str]:
    """onnxruntime removes most Dropout that was left on, so only running it tells."""
    assert isinstance(reference.checkpoint, OnnxCheckpoint)
    if not (operators := random_operators(reference.checkpoint.graph)):
        return []
    runner, trace = first_run(reference, inputs := cycled(sample, reference.fixed_batch or PROBE_ROWS), CPU)
    runs = (runner.run(runner.place(inputs)) for _ in range(4))  # a small layer may draw the same mask twice
    pairs = ((trace.outputs[name].tensor, output) for each in runs for name, output in each.items())
    return [] if all(torch.allclose(*pair, rtol=1e-3, atol=1e-6, equal_nan=True) for pair in pairs) else operators
