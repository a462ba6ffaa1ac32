"""Each setting comes from the flags, else the spec, else the model's calibration, else the model itself."""

from collections.abc import Callable

from ic_tool.backends.torch.model import Model
from ic_tool.commands.image_search import RowLosses, image_capturer
from ic_tool.commands.image_settings import pinning_flags
from ic_tool.commands.run import Run
from ic_tool.core.calibration import Calibration
from ic_tool.core.preprocessing import Preprocessing, TextSettings, Tokenizer
from ic_tool.data.pixels import ImageSettings
from ic_tool.data.rows import Rows
from ic_tool.features.capture import Capturer
from ic_tool.integrations.tokenizing import load_tokenizer

_CALIBRATE_AGAIN = "and holds only for that. If production differs, calibrate the original again."


def with_image_preprocessing(
    run: Run, model: Model, calibration: Calibration | None, rows: Rows, spare: Callable[[], Rows], losses: RowLosses
) -> Capturer:
    run.messages.add(*model.image_messages)
    recorded = calibration and calibration.images
    inherited = (
        Preprocessing(recorded, guessed=calibration.guessed)
        if calibration and recorded
        else Preprocessing(model.images)
    )
    capturer = image_capturer(run, model, inherited, rows, spare, losses)
    images = capturer.preprocessing.images
    if recorded and recorded != images:
        run.messages.warn(
            f"{model.checkpoint.path}: its calibration was fitted with {pinning_flags(recorded)}, {_CALIBRATE_AGAIN}"
        )
    elif images and not recorded and model.images:
        run.messages.note(f"{model.checkpoint.path}: with its own settings, its images get {pinning_flags(images)}.")
    return capturer


def tokenizer_for(run: Run, model: Model, calibration: Calibration | None) -> Tokenizer:
    settings, spec, recorded = run.settings, run.dataset.text, calibration.text if calibration else TextSettings()
    source = settings.tokenizer or spec.tokenizer or recorded.tokenizer
    length = settings.max_length or spec.max_length or recorded.max_length
    tokenizer = load_tokenizer(model, TextSettings(str(source) if source else None, length))
    if recorded.max_length not in (None, tokenizer.max_length):
        run.messages.warn(
            f"{model.checkpoint.path}: its calibration was fitted with --max-length {recorded.max_length}, "
            + _CALIBRATE_AGAIN
        )
    return tokenizer


def warn_of_ignored_settings(run: Run) -> None:
    settings, dataset = run.settings, run.dataset
    for_images = settings.normalize or settings.resize or settings.crop or settings.interpolation
    if dataset.kind != "images" and (for_images or dataset.images != ImageSettings()):
        run.messages.warn(
            f"{dataset.name}: holds no images to preprocess (arrays of floats go in untouched), so --normalize, "
            '--resize, --crop, --interpolation and a spec\'s "images" are ignored. Leave them out.'
        )
    if dataset.kind != "text" and (settings.tokenizer or settings.max_length):
        run.messages.warn(
            f"{dataset.name}: holds no text, so --tokenizer and --max-length are ignored. Leave them out."
        )
