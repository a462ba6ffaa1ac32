"""A model's preprocessing. Each setting is the flag's, else the spec's, the calibration's or the model's own."""

from collections.abc import Callable

from ic_tool.backends.torch.model import Model
from ic_tool.commands.image_search import RowLosses, Study, image_capturer
from ic_tool.commands.run import Run
from ic_tool.core.calibration import Calibration
from ic_tool.core.errors import InputError
from ic_tool.core.image_notation import pinning_flags
from ic_tool.core.messages import Doubt
from ic_tool.core.paths import found_again
from ic_tool.core.preprocessing import Preprocessing, TextSettings, Tokenizer
from ic_tool.data.pixels import ImageSettings
from ic_tool.data.rows import Rows
from ic_tool.features.capture import Capturer
from ic_tool.integrations.tokenizing import load_tokenizer

_CALIBRATE_AGAIN = "and holds only for that. If production differs, calibrate the original again."


def preprocessed(
    run: Run,
    model: Model,
    calibration: Calibration | None,
    rows: Rows,
    spare: Callable[[], Rows],
    study: Study,
    losses: RowLosses,
    fitting: bool,
) -> Capturer:
    _check_ignored_settings(run)
    if run.dataset.kind == "images":
        return _for_images(run, model, calibration, rows, spare, study, losses, fitting)
    return study(
        Preprocessing(tokenizer=_tokenizer(run, model, calibration, rows) if run.dataset.kind == "text" else None)
    )


def _for_images(
    run: Run,
    model: Model,
    calibration: Calibration | None,
    rows: Rows,
    spare: Callable[[], Rows],
    study: Study,
    losses: RowLosses,
    fitting: bool,
) -> Capturer:
    run.messages.add(*model.image_messages)
    recorded = calibration and calibration.images
    inherited = (
        Preprocessing(recorded, guessed=calibration.guessed)
        if calibration and recorded
        else Preprocessing(model.images)
    )
    capturer = image_capturer(
        run,
        model,
        inherited,
        rows,
        spare,
        study,
        losses,
        is_tried=not fitting and bool(calibration and calibration.guess_was_tried),
    )
    images = capturer.preprocessing.images
    if recorded and recorded != images:
        run.messages.doubt(
            Doubt.PREPROCESSING,
            f"{model.checkpoint.path}: the calibration was fitted with {pinning_flags(recorded)}, {_CALIBRATE_AGAIN}",
        )
    elif images and not recorded and model.images:
        run.messages.note(f"{model.checkpoint.path}: with its own settings, its images get {pinning_flags(images)}.")
    return capturer


def _tokenizer(run: Run, model: Model, calibration: Calibration | None, rows: Rows) -> Tokenizer:
    settings, spec, recorded = run.settings, run.dataset.text, calibration.text if calibration else TextSettings()
    source = settings.tokenizer or spec.tokenizer or _recorded_tokenizer(model, recorded.tokenizer)
    length = settings.max_length or spec.max_length or recorded.max_length
    tokenizer = load_tokenizer(
        model, TextSettings(str(source) if source else None, length), rows.sources[0].has_label_maps
    )
    if recorded.max_length not in (None, tokenizer.max_length):
        run.messages.doubt(
            Doubt.PREPROCESSING,
            f"{model.checkpoint.path}: its calibration was fitted with --max-length {recorded.max_length}, "
            + _CALIBRATE_AGAIN,
        )
    return tokenizer


def _recorded_tokenizer(model: Model, recorded: str | None) -> str | None:
    """A folder is recorded with "./" before it, so that it is never taken for a name on the hub."""
    if not (recorded and recorded.startswith("./")):
        return recorded
    if not (folder := found_again(recorded, model.checkpoint.path)).is_dir():
        raise InputError(
            f"{model.checkpoint.name}: was calibrated with the tokenizer {folder}, which is neither in this folder nor "
            "beside the model. Give its place with --tokenizer."
        )
    return str(folder)


def _check_ignored_settings(run: Run) -> None:
    settings, dataset = run.settings, run.dataset
    for_images = settings.normalize or settings.resize or settings.crop or settings.interpolation
    if dataset.kind != "images" and (for_images or dataset.images != ImageSettings()):
        run.messages.doubt(
            Doubt.PREPROCESSING,
            f"{dataset.name}: holds no images to preprocess (arrays of floats go in untouched), so --normalize, "
            '--resize, --crop, --interpolation and a spec\'s "images" are ignored. Leave them out.',
        )
    if dataset.kind != "text" and (settings.tokenizer or settings.max_length):
        run.messages.doubt(
            Doubt.PREPROCESSING,
            f"{dataset.name}: holds no text, so --tokenizer and --max-length are ignored. Leave them out.",
        )
