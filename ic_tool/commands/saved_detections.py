"""`--scores detections`: the data holds a detector's results, and a calibration is a map of their scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ic_tool.backends.detector import SavedDetections
from ic_tool.backends.scores import identity
from ic_tool.checkpoints.calibration_file import write_calibration
from ic_tool.commands.box_predictors import box_predictors, calibrated_scores
from ic_tool.commands.run import Run
from ic_tool.commands.saved_scores import ScoreMaps
from ic_tool.core.calibration import Calibration, HeadChange
from ic_tool.core.choices import ScoreKind
from ic_tool.core.files import Output
from ic_tool.core.head import Head
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits
from ic_tool.pipeline.conclude import Calibrated
from ic_tool.pipeline.other_features import OtherFeatures
from ic_tool.pipeline.predictor import Predictor


class DetectionMaps(ScoreMaps):
    """A map is stored as that of one logit: the score's log-odds."""

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__(paths, ScoreKind.DETECTIONS)
        self.facts = SavedDetections.facts

    def prepare(self, run: Run, rows: Rows, spare: Callable[[], Rows], *, fitting: bool) -> list[Predictor]:
        detectors = [
            SavedDetections(name, map_in(known)) for name, known in zip(self.names, self.calibrations, strict=True)
        ]
        return box_predictors(run, detectors, self.calibrations, rows, fitting=fitting)

    def calibrated(
        self, run: Run, predictor: Predictor, splits: Splits, other: OtherFeatures | None, baseline: Predictor | None
    ) -> Calibrated:
        return calibrated_scores(run, predictor, splits, baseline)

    def outputs(
        self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows, destination: Path, force: bool
    ) -> list[Output]:
        known = self.calibrations[0]
        new = known.changes[0].new if known else identity(1)
        if head and head.bias is not None:
            new = new.scaled(float(head.weight)).shifted(head.bias)
        change = HeadChange("scores", identity(1), new, torch.float64)
        record = replace(record, changes=(change,), scores=ScoreKind.DETECTIONS)
        return [Output(destination, partial(write_calibration, record), force)]


def map_in(known: Calibration | None) -> Head | None:
    return Head(known.changes[0].new.weight[0], known.changes[0].new.bias) if known else None
