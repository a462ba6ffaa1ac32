"""A model that has been studied on a few rows, and is ready for all of them."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import TypeVar

import torch
from torch import Tensor

from ic_tool.backends.backend import PROBE_ROWS, InputMismatchError
from ic_tool.backends.batches import close, count_rows, cycled, rows_of
from ic_tool.backends.positions import LogitsAsFeatures, PositionOutputs
from ic_tool.backends.scores import LEAST_PROBABILITY
from ic_tool.backends.torch.activations import find_activation, logits_of, sums_to_one
from ic_tool.backends.torch.devices import is_out_of_memory
from ic_tool.backends.torch.head_finder import find_readout
from ic_tool.backends.torch.interception import Substitution
from ic_tool.backends.torch.internals import Interception
from ic_tool.backends.torch.layers import foreign_in
from ic_tool.backends.torch.mc_dropout import require_dropout, sampling
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.operations import CONVOLUTIONS
from ic_tool.backends.torch.output_layout import OutputLayout, probed
from ic_tool.backends.torch.outputs import Request, choose_output, spellings_of
from ic_tool.backends.torch.placement import CPU, first_run
from ic_tool.backends.torch.probe import Probe
from ic_tool.backends.torch.readouts import LinearReadout, LogitReadout, OutputReadout, Readout, refuse_overflow
from ic_tool.backends.torch.runner import Runner
from ic_tool.backends.torch.taps import InterceptingTap, TailTap, Tap
from ic_tool.backends.torch.trace import Trace
from ic_tool.backends.torch.train_mode import refuse_train_mode
from ic_tool.backends.torch.unpadding import by_length
from ic_tool.core.choices import Activation
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.preprocessing import Inputs

Result = TypeVar("Result")
# The widest activation of a batch: a CPU is fastest when it stays in cache, a GPU when it is kept busy.
_BATCH_BYTES = {"cpu": 4 * 2**20, "other": 512 * 2**20}


@dataclass
class Network:
    runner: Runner
    output: str
    head_names: tuple[str, ...]  # each value of --head that chooses it; "" if none is needed
    layout: OutputLayout
    activation: Activation
    readout: Readout
    tap: Tap | None  # None where the features are the logits
    dropout_rates: tuple[float, ...]
    batch_size: int  # halves whenever memory runs out
    unused: tuple[str, ...]  # the checkpoint's tensors that a forward pass does not read
    stand_ins: Mapping[str, Tensor] | None = None  # run as if these tensors were in the file
    least_probability: float | None = None  # where the model gives probabilities, from no logits that can be read
    is_random: bool = False

    @property
    def model(self) -> Model:
        return self.runner.model

    @property
    def name(self) -> str:
        return self.runner.name

    @cached_property
    def head(self) -> Head:
        return self.readout.head(self.model.checkpoint.tensors)

    @property
    def limit(self) -> str | None:
        return self.readout.limit if isinstance(self.readout, OutputReadout) else None

    @property
    def facts(self) -> ModelFacts:
        model = self.model
        tensors = model.live_tensors() if model.checkpoint.stored else model.checkpoint.tensors
        weights = max(1, sum(each.numel() for each in tensors.values()))  # a forest has none, and still runs
        return ModelFacts(
            model.signature,
            model.classes or (),
            model.text_limits.pad_id,
            weights,
            bool(self.dropout_rates),
            self.layout.position_axes,
            self.layout.class_axis == -1,
            self.least_probability if self.activation in (Activation.SOFTMAX, Activation.SIGMOID) else None,
            self.is_random,
        )

    @property
    def feature_dtype(self) -> torch.dtype:
        return torch.float64 if self.model.input_dtype == torch.float64 else torch.float32

    def features(self, inputs: Inputs) -> Tensor:
        """(rows, width), on the CPU."""
        tap = partial(_probed_logits, self.tap) if isinstance(self.readout, LogitReadout) else self.tap
        return (self._in_batches(tap, inputs) if tap else self.logits(inputs)).to(self.feature_dtype)

    def at_positions(self, inputs: Inputs, dropout_seed: int | None = None) -> Iterator[tuple[Tensor, PositionOutputs]]:
        def run(batch: Inputs) -> PositionOutputs:
            if isinstance(self.tap, TailTap) and dropout_seed is None:
                outputs = self.tap.outputs(batch)
                return outputs if isinstance(self.readout, LinearReadout) else LogitsAsFeatures(outputs.logits())
            with nullcontext() if dropout_seed is None else sampling(self.runner, dropout_seed + next(runs)) as switch:
                output = self.runner.run(self.runner.place(batch), switch)[self.output]
            if switch:
                require_dropout(self.runner, switch)
            output = self.layout.by_position(output, count_rows(batch))
            return LogitsAsFeatures(
                output
                if self.activation is Activation.NONE
                else logits_of(output, self.activation, self.least_probability)
            )

        runs = count()
        return self._batches(run, inputs)

    def outputs(self, inputs: Inputs, interception: Interception | None = None) -> Tensor:
        """What the model itself returns, (rows, outputs)."""
        if self.stand_ins:
            live = self.model.live_tensors()
            interception = Substitution([(live[name], value) for name, value in self.stand_ins.items()])

        def run(batch: Inputs) -> Tensor:
            return self.layout.probed(
                self.runner.run(self.runner.place(batch), interception)[self.output], count_rows(batch)
            )

        return self._in_batches(run, inputs)

    def logits(self, inputs: Inputs, interception: Interception | None = None) -> Tensor:
        return logits_of(self.outputs(inputs, interception), self.activation, self.least_probability)

    def changes(self, head: Head) -> dict[str, Tensor]:
        """The tensors that give this head, in their stored dtype."""
        changes = self.readout.changes(head, self.model.checkpoint.tensors)
        refuse_overflow(self.name, changes)
        return changes

    def with_head(self, head: Head) -> tuple[Head, "Network | None"]:
        changes = self.changes(head)
        if isinstance(self.readout, LinearReadout):
            return self.readout.head(changes), None
        is_fine = all(tensor.dtype in (torch.float32, torch.float64) for tensor in changes.values())
        if is_fine or self.layout.position_axes:
            return head, None
        return self.head, replace(self, stand_ins=changes)  # the rounding is below the logits

    @contextmanager
    def with_dropout(self, seed: int) -> Iterator[Callable[[Inputs], Tensor]]:
        def logits(inputs: Inputs) -> Tensor:
            result = self.logits(inputs, switch)
            require_dropout(self.runner, switch)
            return result

        with sampling(self.runner, seed) as switch:
            yield logits

    def digest(self) -> str | None:
        """Of the network below the head, so that a model and its calibrated copy share their features."""
        model, layers = self.model, self.readout.layers if isinstance(self.readout, LinearReadout) else ()
        head = tuple(name for layer in layers for name in layer.tensor_names)
        code = (str(torch.__version__), model.code_digest, model.input_dtype, self.runner.device.type)
        if (weights := model.checkpoint.digest(leaving_out=head)) is None:
            return None
        digest = hashlib.sha256(repr((code, weights, self.output, self.activation, head, self.head.width)).encode())
        for _, tensor in sorted((self.stand_ins or {}).items()):
            digest.update(tensor.double().numpy().tobytes())
        return digest.hexdigest()

    def describe(self) -> dict[str, str | None]:
        head = ", ".join(layer.name for layer in self.readout.layers)
        return {
            "format": self.model.checkpoint.format,
            "architecture": self.model.architecture,
            "head": head,
            "device": self.runner.device.type,
        }

    def logits_with(self, changes: Mapping[str, Tensor], inputs: Inputs) -> Tensor:
        """What the logits should be once these tensors are in the file."""
        if isinstance(self.readout, LinearReadout):
            return self.readout.head({**self.model.checkpoint.tensors, **changes}).logits(self.features(inputs))
        return replace(self, stand_ins=changes).logits(inputs)

    def with_its_activation(self) -> "Network":
        """For outputs that are predictions as they stand, though they come from a sigmoid or a softmax."""
        readout = OutputReadout((), self.head.outputs, f"its predictions pass through a {self.activation}")
        return replace(self, activation=Activation.NONE, readout=readout, tap=None)

    def outputs_of(self, copy: Model, inputs: Inputs) -> Tensor:
        """Those of another copy of this model. The device never holds both."""

        def on(device: torch.device) -> Tensor:
            runner = replace(self.runner, model=copy.on(device), device=device)
            return replace(self, runner=runner, tap=None).outputs(inputs)

        try:
            return on(CPU)
        except InputMismatchError:
            if self.runner.device.type == "cpu":
                raise
        self.model.module.to(CPU)  # its code names the device, so the two take turns there
        outputs = on(self.runner.device)
        copy.on(CPU)
        self.model.module.to(self.runner.device)
        return outputs

    def _in_batches(self, run: Tap, inputs: Inputs) -> Tensor:
        def by_row(batch: Inputs) -> Tensor:
            values = run(batch).to("cpu", copy=True)  # a view would keep a whole activation alive
            return values.reshape(count_rows(batch), -1, values.shape[-1])

        places, parts = zip(*((rows, each[: len(rows)]) for rows, each in self._batches(by_row, inputs)), strict=True)
        values = torch.cat(parts)
        return (values if isinstance(inputs, Tensor) else values[torch.cat(places).argsort()]).flatten(0, 1)

    def _batches(self, run: Callable[[Inputs], Result], inputs: Inputs) -> Iterator[tuple[Tensor, Result]]:
        """With each one's places. A batch of a fixed size may have further rows."""
        fixed = self.model.fixed_batch
        for places, alike in by_length(inputs):
            done = 0
            while done < len(places):
                batch = rows_of(alike, slice(done, done + self.batch_size))
                rows = count_rows(batch)
                try:
                    yield places[done : done + rows], run(cycled(batch, fixed or rows))
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    if fixed or rows == 1:
                        raise InputError(
                            f"{self.name}: {self.runner.device} has no memory for the smallest batch. "
                            "Free some, or choose another --device."
                        ) from error
                    self.batch_size = rows // 2
                else:
                    done += rows


def study(
    model: Model,
    sample: Inputs,
    device: torch.device,
    request: Request,
    *,
    batch_size: int | None = None,
    ragged: bool = False,
) -> Network:
    """With `ragged`, other rows may be far longer than these."""
    inputs = cycled(sample, model.fixed_batch or (2 if request.per_position else PROBE_ROWS))
    runner, trace = first_run(model, inputs, device)
    refuse_train_mode(runner, inputs, trace)
    output, layout = choose_output(trace, runner.name, request)
    by_class = partial(layout.probed, rows=trace.rows)
    activation, logits = find_activation(trace.outputs[output], by_class)
    is_opaque = logits is None and foreign_in(trace.outputs[output]) is not None
    _check_softmax(runner.name, by_class(trace.outputs[output].tensor), activation, is_opaque)
    probe = Probe(runner, inputs, trace, output, layout, activation)
    readout, sure_tap = find_readout(probe, logits)
    tap = sure_tap and _fastest_tap(probe, sure_tap)
    rates = tuple(rate for call in trace.calls if (rate := call.dropout[0]))
    size = (
        model.fixed_batch
        or batch_size
        or _batch_size(trace, runner.device, ragged, 1 if layout.position_axes > 1 else 8)
    )
    used = {each.stored_as for call in trace.calls for each in call.operands}
    unused = tuple(name for name in model.checkpoint.stored if name not in used)
    names = spellings_of(trace, output, request)
    least = LEAST_PROBABILITY if is_opaque else None
    return Network(runner, output, names, layout, activation, readout, tap, rates, size, unused, None, least)


def _check_softmax(name: str, output: Tensor, activation: Activation, may_be_quantised: bool) -> None:
    if activation in (Activation.SOFTMAX, Activation.LOG_SOFTMAX):
        probabilities = output if activation is Activation.SOFTMAX else output.exp()
        if not sums_to_one(probabilities, 0.02 + may_be_quantised * output.shape[1] / 256):
            raise InputError(
                f"{name}: ends in a softmax, but a row's probabilities do not sum to 1. "
                "Check that the softmax runs over the classes (dim=1), and that all of them are returned."
            )


def _fastest_tap(probe: Probe, sure: InterceptingTap | TailTap) -> Tap:
    def result(tap: Tap) -> Tensor:  # a position's features are dear, and follow from what its logits do
        return _probed_logits(tap, probe.inputs) if probe.layout.position_axes else tap(probe.inputs)

    runners = [probe.runner]
    if probe.runner.device.type == "cpu" and any(call.name in CONVOLUTIONS for call in probe.trace.calls):
        runners.insert(0, replace(probe.runner, channels_last=True))
    expected = result(sure)
    for runner in runners:
        # A guess may fail in any way: `view` refuses channels-last, a head sits inside a branch of the graph.
        with suppress(Exception):
            for tap in sure.shortcuts(runner):
                with suppress(Exception):
                    if close(result(tap), expected):
                        return tap
    return sure


def _probed_logits(tap: Tap | None, inputs: Inputs) -> Tensor:
    assert isinstance(tap, TailTap)
    return probed(tap.outputs(inputs).logits())


def _batch_size(trace: Trace, device: torch.device, ragged: bool, least: int) -> int:
    rows = _BATCH_BYTES.get(device.type, _BATCH_BYTES["other"]) // trace.widest_row_bytes
    return min(max(least, 1 << max(0, rows.bit_length() - 1)), 32 if ragged else 8192)
