"""Choosing among the usual image preprocessings by their loss, on rows that are not reported on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ic_tool.backends.backend import InputMismatchError
from ic_tool.backends.torch.model import Model
from ic_tool.commands.image_settings import NORMALISATION, SIZE, Geometry, ImageChoices, image_choices, usual_geometries
from ic_tool.commands.run import Run
from ic_tool.core import ranks
from ic_tool.core.errors import InputError
from ic_tool.core.image_notation import NORMALISATIONS, Normalisation, pinning_flags
from ic_tool.core.preprocessing import ImagePreprocessing, Preprocessing, by_key
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.features.capture import Capturer
from ic_tool.pipeline.scored_rows import SPARED_ROWS

_LEAST_ROWS = 50
_ROUNDS = ((48, 6), (200, 3), (SPARED_ROWS, 3))  # rows, and the most candidates that go on
_CLEARLY_WORSE = 2.5  # standard errors
_OTHER_SPREADS = (0.25, 0.5, 0.7, 1.4, 2.0, 4.0)  # times the deviation

Study = Callable[[Preprocessing], Capturer]
RowLosses = Callable[[Capturer, Rows], Tensor]


def image_capturer(
    run: Run,
    model: Model,
    inherited: Preprocessing,
    rows: Rows,
    spare: Callable[[], Rows],
    study: Study,
    losses: RowLosses,
    *,
    is_tried: bool,
    exif: str | None,
) -> Capturer:
    """`is_tried`: whatever is a guess in `inherited` has been shown not to matter."""
    shape = rows.image_shape()
    usual = model.input_shape if model.input_shape and len(model.input_shape) == 3 else None
    native_size, usual_size = (each and (each[1], each[2]) for each in (shape, usual))
    if rows.sources[0].has_label_maps:  # a segmentation network takes images at their own size, unless told otherwise
        native_size = usual_size = native_size or (1, 1)
    choices = image_choices(run.settings, run.dataset.images, inherited, native_size, usual_size, model.images, exif)
    grey = (usual or shape or (3,))[0] == 1
    starts = _running_geometries(run, study, choices, (1, 3, 4) if grey else (3, 1, 4))
    if len(starts) == len(choices.normalisations) == 1:
        images = _images(starts[0])
        # Where the model takes the images only at their own size, nothing was left to guess.
        guessed = choices.guessed if inherited.images or images.resize or images.crop else choices.guessed - {SIZE}
        is_unusual = (
            not inherited.images and choices.geometries == (Geometry(),) and usual_size not in (None, native_size)
        )
        if guessed:
            when = "in the run that calibrated it" if inherited.guessed else "and no other suits the model"
            run.messages.note(
                f"{model.checkpoint.path}: the {' and '.join(sorted(guessed))} of its images was a guess, {when}. "
                f"If it is what production uses, pin it with `{pinning_flags(images)}`."
            )
        sizes = usual_geometries(usual_size, native_size) if is_unusual or SIZE in guessed & inherited.guessed else []
        others = [replace(images, resize=each.resize, crop=each.crop) for each in sizes]
        if NORMALISATION in guessed:
            usual_ones = [each for each in NORMALISATIONS.values() if _suits(each, len(images.mean))]
            others += [
                choices.build(Geometry(images.resize, images.crop), each, len(images.mean)) for each in usual_ones
            ]
            others += _unusual_normalisations(images, rows)
        others = [] if is_tried and guessed else [each for each in others if each != images]
        return replace(starts[0], preprocessing=Preprocessing(images, None, guessed, tuple(others)))

    pool = sample(spare(), min(SPARED_ROWS, max(run.settings.limit or SPARED_ROWS, 4 * _LEAST_ROWS)), run.settings.seed)
    if len(pool) < _LEAST_ROWS:
        raise InputError(
            f"{run.dataset.name}: has too few rows to work out the preprocessing of {model.checkpoint.path}. "
            "Give what production uses: --normalize (none, for pixels from 0 to 1), and any --resize and --crop."
        )
    sized, *other_sizes = _narrow_down(starts, pool, run.settings.seed, losses)
    images = _images(sized)
    geometry, channels = Geometry(images.resize, images.crop), len(images.mean)
    options = [choices.build(geometry, each, channels) for each in choices.normalisations if _suits(each, channels)]
    best, *tied = _narrow_down(
        [replace(sized, preprocessing=Preprocessing(each)) for each in options], pool, run.settings.seed, losses
    )
    images = _images(best)
    run.messages.note(
        f"{model.checkpoint.path}: its preprocessing was not given, so the usual ones were tried on up to "
        f"{len(pool):,} rows. If the best is what production uses, pin it with `{pinning_flags(images)}`."
    )
    others = [*map(_images, tied), *(replace(_images(each), mean=images.mean, std=images.std) for each in other_sizes)]
    others += _unusual_normalisations(images, rows) if NORMALISATION in choices.guessed else []
    return replace(best, preprocessing=Preprocessing(images, None, choices.guessed, tuple(others)))


def _unusual_normalisations(images: ImagePreprocessing, rows: Rows) -> list[ImagePreprocessing]:
    """The images' own statistics, and other spreads: many networks answer those only with more or less confidence."""
    plain = replace(images, mean=(0.0,) * len(images.mean), std=(1.0,) * len(images.mean))
    batch = by_key(next(sample(rows, _LEAST_ROWS, 0).batches(_LEAST_ROWS, Preprocessing(plain))))
    pixels = next(each for each in batch.values() if each.ndim == 4).movedim(1, 0).flatten(1)
    mean, std = (tuple(round(value, 2) for value in each.tolist()) for each in (pixels.mean(1), pixels.std(1)))
    spreads = [tuple(float(f"{factor * each:.3g}") for each in images.std) for factor in _OTHER_SPREADS]
    return [*(replace(images, std=each) for each in spreads), *[replace(images, mean=mean, std=std)] * all(std)]


def _images(capturer: Capturer) -> ImagePreprocessing:
    assert capturer.preprocessing.images is not None
    return capturer.preprocessing.images


def _suits(normalisation: Normalisation, channels: int) -> bool:
    return {*map(len, normalisation)} <= {1, channels}


def _running_geometries(run: Run, study: Study, choices: ImageChoices, channel_counts: Sequence[int]) -> list[Capturer]:
    """One for each geometry that the model accepts, with the first channel count that it accepts."""
    refusals: list[InputMismatchError] = []
    for channels in channel_counts:
        capturers = []
        for normalisation in [each for each in choices.normalisations if _suits(each, channels)][:1]:
            for geometry in choices.geometries:
                try:
                    preprocessing = Preprocessing(choices.build(geometry, normalisation, channels))
                    capturers.append(study(preprocessing))
                except InputMismatchError as refusal:
                    refusals.append(refusal)
        if capturers:
            return capturers
    raise refusals[0] if refusals else InputError(f"{run.dataset.name}: images take 1, 3 or 4 values of mean and std.")


def _narrow_down(candidates: list[Capturer], pool: Rows, seed: int, losses: RowLosses) -> list[Capturer]:
    """Rounds of more rows and fewer candidates. The winner comes first, then all that never did clearly worse."""
    crowded_out: list[Capturer] = []
    for count, places in _ROUNDS:
        if len(candidates) == 1:
            break
        rows = sample(pool, count, seed)
        table = ranks.agree(torch.stack([losses(candidate, rows) for candidate in candidates]))
        order = table.mean(1).argsort(stable=True).tolist()
        behind = table - table[order[0]]
        tied = (behind.mean(1) <= _CLEARLY_WORSE * behind.std(1) / len(rows) ** 0.5).nonzero().flatten().tolist()
        kept = {tied[0], *[index for index in order if index in tied][: places - 1]}
        crowded_out += [candidates[index] for index in tied if index not in kept]
        candidates = [candidates[index] for index in sorted(kept)]
    return candidates + crowded_out
