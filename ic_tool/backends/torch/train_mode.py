"""Refusing a model whose output for a row is random, or depends on the rest of the batch."""

import torch

from ic_tool.backends.torch.operations import BATCH_NORMS
from ic_tool.backends.torch.runner import Runner
from ic_tool.backends.torch.trace import Call, Trace
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Inputs


def refuse_train_mode(runner: Runner, inputs: Inputs, trace: Trace) -> None:
    remedy = "Make its forward obey `self.training`, as in `F.dropout(x, training=self.training)`."
    calls = [call for call in trace.calls if call.varying]
    if any(all(call.dropout) for call in calls):
        fault = "Dropout is on, so it is random at inference"
    elif any(_uses_batch_statistics(call, trace.rows) for call in calls):
        fault = "BatchNorm uses each batch's statistics, so a row's output depends on the other rows"
        remedy = "It needs running statistics (track_running_stats=True), and to use them in eval mode."
    elif any(call.random for call in trace.calls) and _differs_on_a_second_run(runner, inputs, trace):
        fault = "it draws random numbers, so it is random at inference"
    else:
        return
    if runner.model.kind != "eager":
        remedy = "It was traced or exported in train mode: call `model.eval()`, then trace or export it again."
    raise InputError(f"{runner.name}: {fault}. {remedy}")


def _uses_batch_statistics(call: Call, rows: int) -> bool:
    # Instance norm is sometimes written as a batch norm over a single, reshaped row.
    return call.name in BATCH_NORMS and call.argument(5) is True and len(call.arguments[0].tensor) >= min(rows, 2)


def _differs_on_a_second_run(runner: Runner, inputs: Inputs, trace: Trace) -> bool:
    again = runner.run(runner.place(inputs))
    return any(
        not torch.allclose(value.tensor, again[name], rtol=1e-3, atol=1e-5, equal_nan=True)
        for name, value in trace.outputs.items()
    )
