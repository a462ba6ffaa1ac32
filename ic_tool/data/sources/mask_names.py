"""Pairing images with masks by their names, such as `0cdf.jpg` with `0cdf.png` or with `0cdf_mask.gif`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product, takewhile
from pathlib import PurePosixPath

_WORDS = re.compile(r"[^\W\d_]+|\d+")
MASK_WORD = re.compile(r"mask|seg|label|anno|gt|truth|manual|trimap")
MASK_ENDING = re.compile(rf"[_. -](?:{MASK_WORD.pattern})[a-z]*$")


def pairing_names(images: Sequence[str], masks: Sequence[str]) -> tuple[Mapping[str, str], Mapping[str, str]]:
    """Each side's stems, by the name that an image and its mask share.

    What all names of a side start or end with may be left out, if the masks' part only adds to the images' or says
    that they are masks. So `train_1` is never paired with `val_1`.
    """
    best = dict(zip(images, images, strict=True)), dict(zip(masks, masks, strict=True))
    if best[0].keys() == best[1].keys():
        return best
    for (own, image_names), (added, mask_names) in product(_shortened(images), _shortened(masks)):
        is_telling = own <= added or any(MASK_WORD.match(word) for word in added - own)
        if is_telling and len(image_names.keys() & mask_names.keys()) > len(best[0].keys() & best[1].keys()):
            best = image_names, mask_names
    return best


def _shortened(stems: Sequence[str]) -> Iterator[tuple[set[str], dict[str, str]]]:
    """The words that are left out, and the stems by what remains."""
    paths = [PurePosixPath(stem) for stem in stems]
    words = [_WORDS.findall(path.name) for path in paths]
    ends = _shared([each[::-1] for each in words])
    for first, last in product({0, _shared(words)}, range(ends + 1)):
        names = {
            str(path.parent / " ".join(each[first : len(each) - last])): stem
            for path, each, stem in zip(paths, words, stems, strict=True)
        }
        if len(names) == len(stems) and first + last < min(map(len, words)):
            yield {*words[0][:first], *words[0][len(words[0]) - last :]}, names


def _shared(words: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))))
