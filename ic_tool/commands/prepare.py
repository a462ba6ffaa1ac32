"""From loaded models to predictors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import Tensor

from ic_tool.backends.backend import PROBE_ROWS
from ic_tool.backends.onnx.reference import held_to_reference
from ic_tool.backends.torch.later_steps import later_steps
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.network import Network, study
from ic_tool.backends.torch.outputs import Request
from ic_tool.commands.corners import with_corners
from ic_tool.commands.history import made_from
from ic_tool.commands.preprocess import preprocessed
from ic_tool.commands.run import Run
from ic_tool.commands.unlike_rows import unlike_rows
from ic_tool.core.calibration import Calibration
from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError, listing
from ic_tool.core.image_notation import pinning_flags
from ic_tool.core.messages import Messages
from ic_tool.core.predictions import Labelling
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.core.progress import silent
from ic_tool.data.find_scheme import with_tag_scheme
from ic_tool.data.rows import Rows
from ic_tool.features.capture import Capturer
from ic_tool.matching.grid import GridMatcher
from ic_tool.matching.rows import RowMatcher
from ic_tool.matching.words import WordMatcher
from ic_tool.pipeline.checks.inputs import check_feeding
from ic_tool.pipeline.predictor import Predictor
from ic_tool.report.text import counted
from ic_tool.tasks.choose_task import suits_activation


def prepare(
    run: Run,
    models: Sequence[Model],
    calibrations: Sequence[Calibration | None],
    rows: Rows,
    spare: Callable[[], Rows],
    fitting: bool,
) -> list[Predictor]:
    capturers = [
        prepare_capturer(run, model, own or made_from(model.checkpoint, calibrations), rows, spare, fitting)
        for model, own in zip(models, calibrations, strict=True)
    ]
    for each in capturers:
        run.messages.add(*later_steps(network_of(each)))
    _require_alike(capturers, [counted(capturer.backend.head.outputs, "output") for capturer in capturers])
    labellings = [_labelling(run, each, known) for each, known in zip(capturers, calibrations, strict=True)]
    if len(flags := {pinning_flags(images) for each in capturers if (images := each.preprocessing.images)}) > 1:
        run.messages.note(
            f"The models get different preprocessing ({'; '.join(sorted(flags))}), which is part of any difference "
            "between them. Pass those flags to give them all the same."
        )
    require_same_labelling(predictors := [_predictor(run, *pair) for pair in zip(capturers, labellings, strict=True)])
    return [with_corners(run, *pair, rows, spare) for pair in zip(predictors, calibrations, strict=True)]


def require_same_labelling(predictors: Sequence[Predictor]) -> None:
    capturers = [each.capturer for each in predictors]
    _require_alike(capturers, [f"a {each.labelling.task} task" for each in predictors])
    _require_alike(capturers, [each.labelling.names for each in predictors])


def prepare_capturer(
    run: Run,
    model: Model,
    calibration: Calibration | None,
    rows: Rows,
    spare: Callable[[], Rows],
    fitting: bool = False,
) -> Capturer:
    run.messages.add(*model.messages)
    study, losses = partial(_studied, run, model, rows), partial(_row_losses, run)
    return check_feeding(run, preprocessed(run, model, calibration, rows, spare, study, losses, fitting), rows)


def prepare_like(run: Run, model: Model, original: Predictor, rows: Rows) -> Predictor:
    """For a changed copy of the original's model."""
    copy = _predictor(run, _studied(run, model, rows, original.capturer.preprocessing), original.labelling)
    return original.with_capturer(copy.capturer)


def network_of(capturer: Capturer) -> Network:
    assert isinstance(capturer.backend, Network)
    return capturer.backend


def _studied(run: Run, model: Model, rows: Rows, preprocessing: Preprocessing) -> Capturer:
    sample, settings, ragged = next(rows.batches(PROBE_ROWS, preprocessing)), run.settings, rows.sources[0].ragged
    source, task = rows.sources[0], run.settings.task or run.dataset.task
    # With one output at each of several steps, a stated task other than binary makes those the model's outputs.
    columns = 1 if source.has_label_maps or task not in (None, "binary") else source.labels.values.shape[1]
    request = Request(settings.head, source.has_label_maps, columns)
    studied = partial(study, batch_size=settings.batch_size, ragged=ragged)
    network = held_to_reference(studied, model, sample, run.device, request, unlike_rows(rows, preprocessing))
    _describe_device(run, model)
    return run.capturer(network, preprocessing)


def _describe_device(run: Run, model: Model) -> None:
    name, cause = model.checkpoint.name, model.failed_on.get(run.device)
    if cause and run.settings.device != "auto":
        raise InputError(f"{name}: runs on the CPU, but not on {run.device}: {cause} Pass --device cpu, or fix that.")
    if cause:
        run.messages.note(f"{name}: runs on the CPU, since it failed on {run.device}: {cause}")
    elif model.cpu_only and run.device.type != "cpu":
        run.messages.note(f"{name}: runs on the CPU, and not on {run.device}, since {model.cpu_only}.")


def _predictor(run: Run, capturer: Capturer, labelling: Labelling) -> Predictor:
    network = network_of(capturer)
    if not suits_activation(network.name, labelling.task, network.activation, run.messages):
        capturer = replace(capturer, backend=network.with_its_activation())
    return _matched(run, capturer, labelling)


def _matched(run: Run, capturer: Capturer, labelling: Labelling) -> Predictor:
    by_position = WordMatcher if capturer.preprocessing.tokenizer else GridMatcher
    return Predictor((by_position if labelling.position_axes else RowMatcher)(capturer, labelling, run.seed))


def _labelling(run: Run, capturer: Capturer, calibration: Calibration | None = None) -> Labelling:
    network = network_of(capturer)
    recorded = (calibration and calibration.task) or network.model.task
    task, model = Task(run.settings.task) if run.settings.task else run.dataset.task or recorded, network.model
    if network.layout.position_axes:
        labelling = run.dataset.position_labelling(network.facts, network.head.outputs, network.activation, task)
        quiet = replace(capturer, messages=Messages())
        labelling = with_tag_scheme(run.dataset, labelling, lambda rows, own: WordMatcher(quiet, own).word_logits(rows))
        run.messages.add(*model.mask_labels.messages)
        ignored = (*labelling.ignored, *model.mask_labels.ignored)
        return replace(labelling, ignored=ignored, first_label=model.mask_labels.first)
    return run.dataset.labelling(
        outputs=network.head.outputs, activation=network.activation, model_classes=model.classes, task=task
    )


def _row_losses(run: Run, capturer: Capturer, rows: Rows) -> Tensor:
    labelling, quiet = _labelling(run, capturer), replace(capturer, progress=silent) if len(rows) < 100 else capturer
    return _matched(run, quiet, labelling).row_losses(rows, "Trying a preprocessing")


def _require_alike(capturers: Sequence[Capturer], traits: Sequence[str | tuple[str, ...]]) -> None:
    for capturer, trait in zip(capturers, traits, strict=True):
        if trait != traits[0]:
            first, other = (
                each if isinstance(each, str) else f"the classes {listing(each)}" for each in (traits[0], trait)
            )
            raise InputError(
                f"{capturer.backend.name}: has {other}, but {capturers[0].backend.name} has {first}. "
                "Models that are compared or averaged must share their task, their classes and the order of those."
            )


def tokenizer_folders(predictors: Sequence[Predictor]) -> list[Path]:
    sources = (tokenizer.source for each in predictors if (tokenizer := each.capturer.preprocessing.tokenizer))
    return [Path(each) for each in sources if each and Path(each).is_dir()]
