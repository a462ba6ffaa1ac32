"""ictool's own ways of feeding a model, against those of its library, on a few of the user's rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ic_tool.backends.backend import InputMismatchError
from ic_tool.backends.batches import close, input_tensors
from ic_tool.commands.image_search import RowLosses, Study
from ic_tool.commands.run import Run
from ic_tool.core import ranks
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Doubt
from ic_tool.core.preprocessing import IMAGE_MODES, TOKEN_COUNTS, ImagePreprocessing, Preprocessing, Tokenizer
from ic_tool.data.pixels import normalise
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.features.capture import Capturer

_CANDIDATES = 32
_FEWEST_SENTENCES, _SENTENCES = 20, 100
_CLEARLY, _FITS_BETTER = 3.0, 0.1  # standard errors, and a share of the loss
_ROUNDING = 2.0  # mean difference, in levels of 255, between two resizers
_ORANGE = (200, 100, 30)


def text_capturer(run: Run, tokenizer: Tokenizer, rows: Rows, study: Study, losses: RowLosses) -> Capturer:
    """Texts of equal length run together, if they then give the logits that the library gives for each alone."""
    try:
        capturer = study(Preprocessing(tokenizer=tokenizer))
        agree = ranks.agree(_batches_agree(capturer, _unlike_texts(rows, tokenizer)))
    except InputMismatchError:
        agree = False
    if not agree:
        capturer = study(Preprocessing(tokenizer=(tokenizer := _by_row(tokenizer))))
        capturer.backend.batch_size = 1
        run.messages.note(f"{capturer.backend.name}: runs one text at a time, since a batch gives other outputs.")
    if tokenizer.run_together is None:
        return capturer
    unspaced = tokenizer.run_together if agree else _by_row(tokenizer.run_together)
    return _better_spacing(
        run, capturer, replace(capturer, preprocessing=Preprocessing(tokenizer=unspaced)), rows, losses
    )


def _better_spacing(run: Run, spaced: Capturer, unspaced: Capturer, rows: Rows, losses: RowLosses) -> Capturer:
    """Taggers are trained both ways, and only the weights tell which."""
    name, few = spaced.backend.name, sample(rows, _SENTENCES, run.seed)
    if len(few) >= _FEWEST_SENTENCES:
        own, other = ranks.agree(torch.stack([losses(each, few) for each in (spaced, unspaced)]))
        if (gain := own - other).mean() > max(_CLEARLY * gain.std() / len(few) ** 0.5, _FITS_BETTER * own.mean()):
            run.messages.doubt(
                Doubt.PREPROCESSING,
                f"{name}: fits these rows better with no space before each word, as its tokenizer gives them under "
                "is_split_into_words, so they are scored that way. That holds only if production splits its words "
                "too: running text gets other tokens.",
            )
            return unspaced
    run.messages.note(f"{name}: words get the tokens of running text, and not those of is_split_into_words.")
    return spaced


def _by_row(tokenizer: Tokenizer) -> Tokenizer:
    return replace(tokenizer, by_row=True, digest=f"{tokenizer.digest} by row")


def _batches_agree(capturer: Capturer, rows: Rows) -> bool:
    backend, preprocessing = capturer.backend, capturer.preprocessing
    together, alone = (
        backend.head.logits(torch.cat([backend.features(batch) for batch in rows.batches(size, preprocessing)]))
        for size in (len(rows), 1)
    )
    return close(together.float(), alone.float())


def _unlike_texts(rows: Rows, tokenizer: Tokenizer) -> Rows:
    """The shortest, the longest, and two of one length, which share a batch."""
    pool = sample(rows, _CANDIDATES, 0)
    encoded = [tokenizer.encode(texts) for texts in pool.texts()]
    if TOKEN_COUNTS not in encoded[0]:  # padded to a fixed length
        return sample(pool, 2, 0)
    counts, order = torch.cat([each[TOKEN_COUNTS] for each in encoded]).sort(stable=True)
    twin = int((counts.diff() == 0).int().argmax()) if len(pool) > 1 else -1
    return _taken(pool, order[[0, twin, twin + 1, -1]].tolist())


def repeats_processor(images: ImagePreprocessing, rows: Rows) -> bool:
    """Whether the plain steps give the processor's pixels, but for the rounding of a resize and of a crop's margin."""
    few = _unlike_images(rows)
    try:
        plain, theirs = (
            [input_tensors(row)[0][0] for row in few.batches(1, Preprocessing(each))]
            for each in (replace(images, processor=None), images)
        )
    except InputError:  # the plain steps leave the images in several sizes
        return False
    return all(_alike(*pair, images) for pair in zip(plain, theirs, strict=True))


def repeats_colours(images: ImagePreprocessing) -> bool:
    """Whatever the sizes. MobileViT's processor swaps red and blue."""
    assert images.processor
    picture = Image.new("RGB", (64, 64), _ORANGE).convert(IMAGE_MODES[len(images.mean)])
    theirs, pixel = images.processor.pixels(picture), np.atleast_3d(np.asarray(picture))[None, :1, :1]
    if theirs.ndim != 3:
        return False
    middle = theirs[:, theirs.shape[1] // 2, theirs.shape[2] // 2, None, None]
    return _alike(normalise(pixel, replace(images, processor=None))[0], middle, images)


def _alike(plain: Tensor, theirs: Tensor, images: ImagePreprocessing) -> bool:
    if plain.shape != theirs.shape:
        return False
    levels = 255 * torch.tensor(images.std).abs()[:, None, None]
    inner = (..., *(slice(1, -1) if length > 2 else slice(None) for length in plain.shape[1:]))
    differences = (plain.roll(shift, (1, 2)) - theirs for shift in product((0, 1, -1), repeat=2))
    return any((each[inner] * levels).abs().mean() < _ROUNDING for each in differences)


def _unlike_images(rows: Rows) -> Rows:
    """The smallest and the largest, the widest and the tallest, and a grey one."""
    pool = sample(rows, _CANDIDATES, 0)
    shapes = [_taken(pool, [row]).image_shape() or (3, 1, 1) for row in range(len(pool))]
    traits: Sequence[Sequence[float]] = [
        [height * width for _, height, width in shapes],
        [height / width for _, height, width in shapes],
        [channels for channels, _, _ in shapes],
    ]
    return _taken(pool, [each.index(extreme(each)) for each in traits for extreme in (min, max)])


def _taken(rows: Rows, places: Iterable[int]) -> Rows:
    return rows.take(torch.tensor([*dict.fromkeys(places)]))
