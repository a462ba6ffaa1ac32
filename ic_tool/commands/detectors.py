"""Object detectors, from files or in memory: proving their heads, and giving them back with new scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor, nn

from ic_tool.backends.torch.detector import NetworkDetector
from ic_tool.backends.torch.model import Model
from ic_tool.commands.box_predictors import box_predictors, calibrated_scores
from ic_tool.commands.networks import RECORDS, Networks
from ic_tool.commands.run import Run
from ic_tool.commands.write_model import head_changes, model_outputs, verify_tensors
from ic_tool.core.boxes import SAVE_DETECTIONS
from ic_tool.core.calibration import Calibration
from ic_tool.core.errors import InputError
from ic_tool.core.files import Output
from ic_tool.core.head import Head
from ic_tool.core.preprocessing import Preprocessing, by_key
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits
from ic_tool.loading.detectors import detector_of
from ic_tool.loading.live_module import ModuleWeights, load_live
from ic_tool.loading.load_model import ModelOptions, load_model
from ic_tool.pipeline.conclude import Calibrated
from ic_tool.pipeline.other_features import OtherFeatures
from ic_tool.pipeline.predictor import Predictor


def as_detectors(networks: Networks, options: ModelOptions) -> "Detectors | None":
    found = [detector_of(each, options) for each in networks.models]
    if any(found) and not all(found):
        raise InputError(f"{networks.names[found.index(None)]}: is no detector, unlike the model beside it. Drop one.")
    return Detectors(networks, [*filter(None, found)], options) if any(found) else None


class Detectors:
    def __init__(self, networks: Networks, detectors: Sequence[NetworkDetector], options: ModelOptions) -> None:
        self._networks, self._detectors, self._options = networks, detectors, options
        self.names, self.calibrations, self.trainings = networks.names, networks.calibrations, networks.trainings
        self.paths, self.facts = networks.paths, NetworkDetector.facts

    def destinations(self, run: Run, output: Path | str | None, force: bool) -> Sequence[Path]:
        if output and Path(output).suffix == ".ictool":
            raise InputError(f"{output}: a detector's map is fitted on its saved detections. {SAVE_DETECTIONS}")
        return self._networks.destinations(run, output, force)

    def prepare(self, run: Run, rows: Rows, spare: Callable[[], Rows], *, fitting: bool) -> list[Predictor]:
        predictors = box_predictors(run, self._detectors, self.calibrations, rows, fitting=fitting)
        for detector in self._detectors:
            detector.on(run.device)
            run.messages.add(*detector.model.messages)
            if steps := detector.describe().get("post-processing"):
                run.messages.note(f"{detector.name}: its boxes are taken as its library does: {steps}.", "iou")
            if fitting:
                detector.prove(by_key(each)[0][0] for each in rows.batches(1, Preprocessing()))
        return predictors

    def calibrated(
        self, run: Run, predictor: Predictor, splits: Splits, other: OtherFeatures | None, baseline: Predictor | None
    ) -> Calibrated:
        return calibrated_scores(run, predictor, splits, baseline)

    def outputs(
        self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows, destination: Path, force: bool
    ) -> list[Output]:
        detector, changes, record = _with_head(predictor, head, record)

        def verify(draft: Path) -> None:
            if not isinstance(detector.model.checkpoint, ModuleWeights):  # a module's copy is verified itself
                self._verify(detector, load_model(draft, self._options), changes, head)

        return model_outputs(detector.model.checkpoint, changes, record, destination, verify, force)

    def calibrated_copy(
        self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows
    ) -> nn.Module | None:
        detector, changes, record = _with_head(predictor, head, record)
        if not isinstance(weights := detector.model.checkpoint, ModuleWeights):
            return None
        self._verify(detector, load_live(weights.changed(changes, on_cpu=True), detector.name), changes, head)
        RECORDS[module := weights.changed(changes)] = record
        return module

    def _verify(self, old: NetworkDetector, written: Model, changes: Mapping[str, Tensor], head: Head | None) -> None:
        verify_tensors(written.checkpoint, changes)
        if new := detector_of(written, self._options):
            new.on(old.device)
        if fault := old.fault(new, head) if new else "it is no detector":
            raise old.refusal(f"once it is written and loaded again, {fault}")


def _with_head(
    predictor: Predictor, head: Head | None, record: Calibration
) -> tuple[NetworkDetector, Mapping[str, Tensor], Calibration]:
    detector = predictor.backend
    assert isinstance(detector, NetworkDetector)
    changes, layers = detector.changes(head) if head else {}, [each.layer for each in detector.layers]
    return detector, changes, replace(record, changes=head_changes(detector.model.checkpoint, layers, changes))
