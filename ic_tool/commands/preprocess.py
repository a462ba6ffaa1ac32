"""A model's preprocessing. Each setting is the flag's, else the spec's, the calibration's or the model's own."""

from collections.abc import Callable
from dataclasses import replace

from ic_tool.backends.torch.model import Model
from ic_tool.commands.image_search import RowLosses, Study, image_capturer
from ic_tool.commands.image_settings import same_steps
from ic_tool.commands.library_check import repeats_colours, repeats_processor, text_capturer
from ic_tool.commands.run import Run
from ic_tool.core.calibration import Calibration
from ic_tool.core.errors import InputError
from ic_tool.core.image_notation import pinning_flags
from ic_tool.core.messages import Doubt
from ic_tool.core.paths import found_again
from ic_tool.core.preprocessing import ImagePreprocessing, Preprocessing, TextSettings, Tokenizer
from ic_tool.data.pixels import ImageSettings
from ic_tool.data.rows import Rows
from ic_tool.data.source import Source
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
    check_ignored_settings(run)
    if run.dataset.kind == "images":
        return _for_images(run, model, calibration, rows, spare, study, losses, fitting)
    if run.dataset.kind != "text":
        return study(Preprocessing())
    tokenizer = _tokenizer(run, model, calibration, rows)
    if model.text_limits.home is None:  # the user's own code says how it runs, and no library
        return study(Preprocessing(tokenizer=tokenizer))
    return text_capturer(run, tokenizer, rows, study, losses)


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
    recorded, name = calibration.images if calibration else None, model.checkpoint.name
    inherited = Preprocessing(model.images)
    if calibration and recorded and not (recorded.processor and model.images and model.images.processor):
        inherited = Preprocessing(recorded, guessed=calibration.guessed)
    is_tried = not fitting and bool(calibration and calibration.guess_was_tried)
    exif = _exif(run, model, recorded, rows.sources[0])
    capturer = image_capturer(run, model, inherited, rows, spare, study, losses, is_tried=is_tried, exif=exif)
    images = capturer.preprocessing.images
    assert images is not None
    if recorded and not (same_steps(recorded, images) and recorded.exif in (None, exif)):
        text = f"{name}: the calibration was fitted with {pinning_flags(recorded)}, {_CALIBRATE_AGAIN}"
        run.messages.doubt(Doubt.PREPROCESSING, text)
    elif model.images and not (recorded or images.processor):
        run.messages.note(f"{name}: with its own settings, its images get {pinning_flags(images)}.")
    if images.processor is None:
        _check_unused_processor(run, model, recorded, images, rows)
        return capturer
    run.messages.note(f"{name}: its images go through its own {images.processor.name}.")
    if fitting:  # for the record
        images = replace(images, processor=replace(images.processor, is_plain=repeats_processor(images, rows)))
    return replace(capturer, preprocessing=Preprocessing(images))


def _exif(run: Run, model: Model, recorded: ImagePreprocessing | None, source: Source) -> str | None:
    stated = run.settings.exif or run.dataset.images.exif or (recorded and recorded.exif)
    # Masks that do not show which way up they are leave it open, whatever the model's library does.
    is_open = source.has_label_maps and not source.exif
    exif = stated or (model.images and model.images.exif) or (None if is_open else model.exif or source.exif)
    return str(exif) if exif else None


def _check_unused_processor(
    run: Run, model: Model, recorded: ImagePreprocessing | None, images: ImagePreprocessing, rows: Rows
) -> None:
    """The plain steps stand in for it, and must drop nothing that the user has not replaced."""
    name, own, settings, spec = model.checkpoint.name, model.images, run.settings, run.dataset.images
    if own and own.processor:
        resize, crop = settings.resize or spec.resize, settings.crop or spec.crop
        sizes_are_stated = recorded or (resize and (crop or not images.crop))
        if not repeats_colours(own) or not (
            sizes_are_stated or repeats_processor(replace(own, exif=images.exif), rows)
        ):
            run.messages.doubt(
                Doubt.PREPROCESSING,
                f"{name}: its images get {pinning_flags(images)} in place of its own {own.processor.name}, which does "
                "more than those steps. If production uses that, leave the flags out, and put production's settings "
                "in the model's configuration.",
            )
    elif recorded and recorded.processor and not recorded.processor.is_plain:
        run.messages.doubt(
            Doubt.PREPROCESSING,
            f"{name}: was calibrated with its library's {recorded.processor.name}, which does more than "
            f"{pinning_flags(recorded)}, and this copy has none. Give that processor's output as the data: an .npz "
            "file of floats, or file.py:callable.",
        )


def text_settings(run: Run, model: Model, calibration: Calibration | None) -> TextSettings:
    settings, spec, recorded = run.settings, run.dataset.text, calibration.text if calibration else TextSettings()
    source = settings.tokenizer or spec.tokenizer or _recorded_tokenizer(model, recorded.tokenizer)
    return TextSettings(str(source) if source else None, settings.max_length or spec.max_length or recorded.max_length)


def _tokenizer(run: Run, model: Model, calibration: Calibration | None, rows: Rows) -> Tokenizer:
    tokenizer = load_tokenizer(model, text_settings(run, model, calibration), rows.sources[0].has_label_maps)
    if calibration and (length := calibration.text.max_length) not in (None, tokenizer.max_length):
        run.messages.doubt(
            Doubt.PREPROCESSING,
            f"{model.checkpoint.path}: its calibration was fitted with --max-length {length}, " + _CALIBRATE_AGAIN,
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


def check_ignored_settings(run: Run) -> None:
    settings, dataset = run.settings, run.dataset
    for_images = settings.normalize or settings.resize or settings.crop or settings.interpolation or settings.exif
    if dataset.kind != "images" and (for_images or dataset.images != ImageSettings()):
        run.messages.doubt(
            Doubt.PREPROCESSING,
            f"{dataset.name}: holds no images to preprocess (arrays of floats go in untouched), so --normalize, "
            '--resize, --crop, --interpolation, --exif and a spec\'s "images" are ignored. Leave them out.',
        )
    if dataset.kind != "text" and (settings.tokenizer or settings.max_length):
        run.messages.doubt(
            Doubt.PREPROCESSING,
            f"{dataset.name}: holds no text, so --tokenizer and --max-length are ignored. Leave them out.",
        )
