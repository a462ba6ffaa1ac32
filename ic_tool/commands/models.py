"""What `calibrate` and `evaluate` ask of the models that they are given, be those networks or saved scores."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeAlias

from torch import nn

from ic_tool.commands.box_predictors import refuse_unsuited
from ic_tool.commands.destinations import model_path
from ic_tool.commands.detectors import as_detectors
from ic_tool.commands.routes import RoutedNetworks
from ic_tool.commands.run import Run, model_options
from ic_tool.commands.saved_detections import DetectionMaps
from ic_tool.commands.saved_scores import ScoreMaps
from ic_tool.commands.settings import Settings
from ic_tool.core.calibration import Calibration, TrainingRecord
from ic_tool.core.choices import ScoreKind
from ic_tool.core.errors import InputError
from ic_tool.core.files import Output
from ic_tool.core.head import Head
from ic_tool.core.messages import Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits
from ic_tool.pipeline.conclude import Calibrated
from ic_tool.pipeline.other_features import OtherFeatures
from ic_tool.pipeline.predictor import Predictor

OneModel: TypeAlias = Path | str | nn.Module
Given: TypeAlias = OneModel | Sequence[OneModel] | None


class Models(Protocol):
    names: list[str]
    facts: ModelFacts
    calibrations: list[Calibration | None]  # that each has had already
    trainings: list[TrainingRecord]  # of those that `ictool train` made
    paths: list[Path]  # all that they were read from

    def destinations(self, run: Run, output: Path | str | None, force: bool) -> Sequence[Path]:
        """One for each, or none."""

    def prepare(self, run: Run, rows: Rows, spare: Callable[[], Rows], *, fitting: bool) -> list[Predictor]:
        """`spare` gives rows that will not be reported on, should the preprocessing have to be searched for."""

    def calibrated(
        self, run: Run, predictor: Predictor, splits: Splits, other: OtherFeatures | None, baseline: Predictor | None
    ) -> Calibrated:
        """Fitted, selected and measured, but not yet written."""

    def outputs(
        self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows, destination: Path, force: bool
    ) -> list[Output]: ...

    def calibrated_copy(
        self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows
    ) -> nn.Module | None:
        """Of a module that was given in memory."""


def as_list(given: Given, settings: Settings) -> list[Path | nn.Module]:
    several = [] if given is None else given if isinstance(given, list | tuple) else [given]
    for each in several:
        if not isinstance(each, (Path, str) if settings.scores else (Path, str, nn.Module)):
            kinds = "a .ictool file, or None, beside scores" if settings.scores else "a path or a torch.nn.Module"
            raise InputError(f"A {type(each).__name__} was given as the model. Give {kinds}.")
    if not several and not settings.scores:
        raise InputError(
            'No model was given. Name one, or set "model" in ictool.yaml. For saved outputs, pass --scores.'
        )
    return [each if isinstance(each, nn.Module) else model_path(str(each)) for each in several]


def files_among(given: Sequence[Path | nn.Module]) -> list[Path]:
    return [each for each in given if isinstance(each, Path)]


def open_models(
    given: Sequence[Path | nn.Module],
    settings: Settings,
    trust: bool,
    messages: Messages,
    output: Path | str | None = None,
) -> Models:
    if settings.scores == ScoreKind.DETECTIONS:
        refuse_unsuited(settings)
        return DetectionMaps(files_among(given))
    if settings.scores:
        return ScoreMaps(files_among(given), ScoreKind(settings.scores))
    networks = RoutedNetworks(given, options := model_options(settings, trust), settings.head, messages, output)
    if detectors := as_detectors(networks, options):
        refuse_unsuited(settings)
    return detectors or networks
