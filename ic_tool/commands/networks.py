"""Torch models, from files or in memory: loading them, and giving them back with a new head."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from torch import Tensor, nn

from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.network import Network
from ic_tool.backends.torch.placement import CPU
from ic_tool.commands.destinations import model_destinations, side_files
from ic_tool.commands.fit_options import fit_options
from ic_tool.commands.history import calibration_of, holds
from ic_tool.commands.prepare import network_of, prepare
from ic_tool.commands.run import Run
from ic_tool.commands.unlike_rows import unlike_rows
from ic_tool.commands.write_model import (
    head_changes,
    model_outputs,
    note_files_left_out,
    note_lone_graph,
    other_files,
    verify_behaviour,
)
from ic_tool.core.calibration import Calibration
from ic_tool.core.errors import InputError, listing
from ic_tool.core.files import Output
from ic_tool.core.head import Head
from ic_tool.core.messages import Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.preprocessing import Inputs
from ic_tool.core.signature import Signature
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, sample
from ic_tool.loading.live_module import ModuleWeights, load_live
from ic_tool.loading.load_model import ModelOptions, load_model
from ic_tool.pipeline import calibrate as pipeline
from ic_tool.pipeline.conclude import Calibrated
from ic_tool.pipeline.other_features import OtherFeatures
from ic_tool.pipeline.predictor import Predictor

_VERIFIED_ROWS = 8
# What a `.ictool` file is to a checkpoint. An attribute would end up in the user's pickles.
RECORDS: "WeakKeyDictionary[nn.Module, Calibration]" = WeakKeyDictionary()


class Networks:
    def __init__(
        self, given: Sequence[Path | nn.Module], options: ModelOptions, head: str | None, messages: Messages
    ) -> None:
        self._options, self._paths = options, [each for each in given if isinstance(each, Path)]
        self._models: list[Model] = []
        self.calibrations: list[Calibration | None] = []
        for place, each in enumerate(given, 1):
            if isinstance(each, Path):
                self._models.append(model := load_model(each, options))
                self.calibrations.append(calibration_of(model.checkpoint, head, messages))
            else:
                self._models.append(model := load_live(each, type(each).__name__ + f" {place}" * (len(given) > 1)))
                self.calibrations.append(
                    known.for_head(head) if (known := RECORDS.get(each)) and holds(model.checkpoint, known) else None
                )
        self.names = [model.checkpoint.name for model in self._models]
        self.trainings = [model.training for model in self._models if model.training]
        self.paths = [*self._paths, *(path for model in self._models for path in other_files(model))]
        classes = next((model.classes for model in self._models if model.classes), ())
        self.facts = ModelFacts(Signature.union([model.signature for model in self._models]), classes)

    @property
    def models(self) -> Sequence[Model]:
        return self._models

    def destinations(self, run: Run, output: Path | str | None, force: bool) -> Sequence[Path]:
        if 0 < len(self._paths) < len(self._models):
            raise InputError(
                "An ensemble is calibrated either from files or in memory. Give every member the same way."
            )
        if self._paths:
            destinations = model_destinations(self._paths, output, force, side_files(run.settings))
            for model, destination in zip(self._models, destinations, strict=True):
                note_files_left_out(model.checkpoint, run.messages)
                note_lone_graph(model, destination, run.messages)
            return destinations
        names = [Path(f"{name}.pt") for name in self.names]
        return model_destinations(names, output, force, side_files(run.settings)) if output else []

    def prepare(self, run: Run, rows: Rows, spare: Callable[[], Rows], *, fitting: bool) -> list[Predictor]:
        predictors = prepare(run, self._models, self.calibrations, rows, spare, fitting)
        for network in (network_of(each.capturer) for each in predictors):
            run.messages.add(*network.model.messages)  # with those that running it has added
            _note_unused_classes(network, run.messages)
            if fitting and not network.readout.layers:
                need = "ictool needs a last Linear layer or convolution with floating-point weights of its own. "
                has_remedy = ". " in str(network.limit)
                raise InputError(
                    f"{network.name}: cannot be calibrated, since {network.limit}. {need * (not has_remedy)}"
                    "`ictool evaluate` still measures it, and -o NAME.ictool writes a map of its scores."
                )
        return predictors

    def calibrated(
        self, run: Run, predictor: Predictor, splits: Splits, other: OtherFeatures | None, baseline: Predictor | None
    ) -> Calibrated:
        return pipeline.calibrate(run, predictor, splits, fit_options(run), other=other, baseline=baseline)

    def outputs(
        self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows, destination: Path, force: bool
    ) -> list[Output]:
        network, changes, record, inputs = _with_head(predictor, head, record, rows)

        def verify(draft: Path) -> None:
            if self._paths:  # a module's state dict is that of its copy, which has been verified
                written = load_model(draft, self._options.for_a_copy_of(network.model))
                verify_behaviour(network, changes, inputs, written, unlike_rows(rows, predictor.capturer.preprocessing))

        return model_outputs(network.model.checkpoint, changes, record, destination, verify, force)

    def calibrated_copy(
        self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows
    ) -> nn.Module | None:
        if not isinstance(weights := network_of(predictor.capturer).model.checkpoint, ModuleWeights):
            return None
        network, changes, record, inputs = _with_head(predictor, head, record, rows)
        verify_behaviour(network, changes, inputs, load_live(weights.changed(changes, on_cpu=True), network.name))
        network.model.on(CPU)  # to make room for the copy
        RECORDS[module := weights.changed(changes)] = record
        return module


def _note_unused_classes(network: Network, messages: Messages) -> None:
    """The config.json beside an ONNX file may be another model's."""
    if (classes := network.model.classes) and len(classes) != max(network.head.outputs, 2):
        messages.note(
            f"{network.name}: gives {network.head.outputs:,} scores, so the {len(classes):,} class names that come "
            f"with it ({listing(classes, 4)}) are not used."
        )


def _with_head(
    predictor: Predictor, head: Head | None, record: Calibration, rows: Rows
) -> tuple[Network, Mapping[str, Tensor], Calibration, Inputs]:
    """The tensors that change, the record with its heads, and a few rows to verify the result on."""
    network = network_of(predictor.capturer)
    changes = network.changes(head) if head else {}
    heads = head_changes(network.model.checkpoint, network.readout.layers, changes)
    record = replace(record, changes=heads, head_names=network.head_names)
    inputs = next(
        sample(rows, 1 if network.layout.position_axes else _VERIFIED_ROWS, 0).batches(
            _VERIFIED_ROWS, predictor.capturer.preprocessing
        )
    )
    return network, changes, record, inputs
