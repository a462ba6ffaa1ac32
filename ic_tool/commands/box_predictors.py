"""From detectors to predictors: the settings that suit them, and their classes matched with the data's."""

from collections.abc import Sequence

import numpy as np

from ic_tool.backends.detector import Detector, SavedDetections
from ic_tool.commands.run import Run
from ic_tool.commands.setting import flag_of
from ic_tool.commands.settings import Settings
from ic_tool.core.calibration import Calibration
from ic_tool.core.choices import Split, Task
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Labelling
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.data.boxes.categories import Outputs, categories_of_classes, number_categories
from ic_tool.data.boxes.source import GIVE_BOXES, BoxSource
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits
from ic_tool.matching.boxes import BoxMatcher
from ic_tool.metrics.average_precision import require_pycocotools
from ic_tool.pipeline.calibrate_detector import calibrate_detector
from ic_tool.pipeline.conclude import Calibrated
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.detection import NAMES

_ONE_METHOD = "a detector gets one scale and one offset, fitted on held-out images"
_OWN_STEPS = "a detector runs with its own preprocessing"
_UNSUITED = {
    **dict.fromkeys(("mode", "l2", "no_temperature", "solver", "loss", "batchnorm", "use_training_rows"), _ONE_METHOD),
    **dict.fromkeys(("normalize", "resize", "crop", "interpolation", "align_corners"), _OWN_STEPS),
    **dict.fromkeys(("ensemble", "mc_dropout"), "the boxes of several runs cannot be averaged"),
    **dict.fromkeys(("prior", "sample_weight", "unlabeled"), "a detector's figures count each labelled image once"),
    "head": "ictool finds the layers that score a detector's classes",
    "ignore": 'a detector\'s data marks what to ignore with "iscrowd"',
}
_FEW_IMAGES = 10


def refuse_unsuited(settings: Settings) -> None:
    """Before a spec is read."""
    for name, why in _UNSUITED.items():
        if getattr(settings, name) != getattr(Settings, name):
            raise InputError(f"{flag_of(name)}: is not for detectors, since {why}. Leave it out.")
    if settings.fit_split == Split.TRAIN:
        raise InputError(f"--fit-split train: is not for detectors, since {_ONE_METHOD}. Leave it out.")
    require_pycocotools()


def box_predictors(
    run: Run, detectors: Sequence[Detector], calibrations: Sequence[Calibration | None], rows: Rows, *, fitting: bool
) -> list[Predictor]:
    if run.goal and run.goal.rule not in ("precision", "recall"):
        raise InputError(f"--decide {run.goal}: is not for detectors. Use precision=LEVEL or recall=LEVEL.")
    sources = _sources(run, detectors[0], rows, fitting)
    outputs = [_outputs(each, run.dataset.classes) for each in detectors]
    categories, predictors = number_categories(sources, outputs[0]), []
    for detector, own, known in zip(detectors, outputs, calibrations, strict=True):
        is_saved = isinstance(detector, SavedDetections)
        places = (
            np.arange(len(categories)) if is_saved else categories_of_classes(sources, categories, own, run.messages)
        )
        capturer, labelling = run.capturer(detector, Preprocessing()), Labelling(Task.DETECTION, NAMES)
        matcher = BoxMatcher(capturer, labelling, run.seed, categories=categories, places=places)
        usual = None if fitting and run.goal else detector.usual_threshold  # a rule then sets the original's too
        predictors.append(Predictor(matcher, (known and known.threshold) or usual))
        if not (run.dataset.deployment.threshold or run.goal):
            whose = "its calibration's" if known and known.threshold else "the usual"
            text = f"{detector.name}: is judged at {whose} threshold, {predictors[-1].threshold:.4g}."
            run.messages.note(text, "threshold")
    if len(rows) < _FEW_IMAGES:
        run.messages.doubt(
            Doubt.ROWS,
            f"{run.dataset.name}: {len(rows)} images are too few to {'fit' if fitting else 'measure'} on, and even "
            f"the intervals are unsure. Give {_FEW_IMAGES} or more to each split.",
        )
    return predictors


def calibrated_scores(run: Run, predictor: Predictor, splits: Splits, baseline: Predictor | None) -> Calibrated:
    detector = predictor.backend
    assert isinstance(detector, Detector)
    return calibrate_detector(run, predictor, splits, detector.scoring, detector.floor, baseline)


def _sources(run: Run, detector: Detector, rows: Rows, fitting: bool) -> list[BoxSource]:
    """Those whose labels are read."""
    dataset, is_saved = run.dataset, isinstance(detector, SavedDetections)
    images = dataset.images
    for source in dataset.sources.values():
        if not isinstance(source, BoxSource):
            raise InputError(f"{source.name}: has no boxes, which a detector needs. {GIVE_BOXES}")
        if source.has_detections != is_saved:
            remedy = GIVE_BOXES if is_saved else "Remove those, or name no model and pass --scores detections."
            raise InputError(f"{source.name}: comes with {'no ' * is_saved}saved detections. {remedy}")
        source.turns = run.settings.exif or images.exif
    unsuited: dict[str, object] = {
        "prior": run.prior,
        "sample_weight": dataset.deployment.sample_weight,
        "ignore": dataset.deployment.ignore,
    }
    unsuited |= {f"images.{name}": value for name, value in vars(images).items() if name != "exif"}
    unsuited |= {
        "unlabeled": dataset.unlabeled,
        "task": (run.settings.task or dataset.task) not in (None, Task.DETECTION),
    }
    if name := next((name for name, value in unsuited.items() if value), None):
        raise InputError(f'{dataset.name}: "{name}" is set to what does not suit a detector. Leave it out.')
    if fitting and dataset.given == {Split.TRAIN}:
        raise InputError(f'{dataset.name}: has only training images, which the model has seen. Add "validation".')
    held_out = (source for split, source in dataset.sources.items() if split is not Split.TRAIN)
    sources = [each for each in dict.fromkeys([*held_out, *rows.sources]) if isinstance(each, BoxSource)]
    if run.examples and any(each.picture(0) is None for each in sources):
        raise InputError('--examples: draws on the images. Add "images" to each split, beside "detections".')
    return sources


def _outputs(detector: Detector, stated: tuple[str, ...] | None) -> Outputs:
    count, first, names = detector.scoring.classes, int(detector.scoring.background == 0), stated or detector.classes
    if stated and isinstance(detector, SavedDetections):
        raise InputError("--classes: saved detections give their categories by id. Leave it out.")
    if names and len(names) == count - 1 and detector.counts_by_id:
        names = ("__background__", *names)
    if names and len(names) != count:
        raise InputError(
            f"{detector.name}: has {count - first:,} classes, but {len(names):,} are named. Give --classes one name "
            "for each, in the model's order."
        )
    return Outputs(detector.name, count, first, names, detector.counts_by_id)
