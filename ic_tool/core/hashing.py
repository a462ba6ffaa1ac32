"""The 64-bit hashes behind row ids and seeded samples.

Ids are stored in users' `.ictool` files, so nothing here may ever change. All arithmetic is modulo 2**64.

    mix(z)         SplitMix64's finaliser (Steele, Lea and Flood, 2014)
    words(w1..wn)  mix(sum of mix(wj + j * GAMMA))
    bytes(b)       the first 8 bytes of SHA-256, little-endian
    array row      words(its little-endian bytes, zero-padded to whole words)
    number         mix(its float64 bits), with one zero and one NaN
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Hashes: TypeAlias = NDArray[np.uint64]

GAMMA = np.uint64(0x9E3779B97F4A7C15)
_WORDS_AT_ONCE = 2**15  # stays in the processor's cache


def mix(values: Hashes) -> Hashes:
    mixed = values ^ (values >> np.uint64(30))
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def hash_words(words: Hashes) -> Hashes:
    """(rows, words) to (rows,)."""
    rows, width = words.shape
    keys = np.arange(1, width + 1, dtype=np.uint64) * GAMMA
    sums = np.empty(rows, dtype=np.uint64)
    step = max(1, _WORDS_AT_ONCE // max(1, width))
    for start in range(0, rows, step):
        sums[start : start + step] = np.einsum("ij->i", mix(words[start : start + step] + keys))
    return mix(sums)


def combine(*columns: Hashes) -> Hashes:
    return hash_words(np.stack(columns, axis=1))


def combine_inputs(inputs: Sequence[Hashes]) -> Hashes:
    """One input keeps its own hash."""
    return inputs[0] if len(inputs) == 1 else combine(*inputs)


def hash_rows(array: NDArray[Any]) -> Hashes:
    little_endian = np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<"))
    row_bytes = little_endian.reshape(len(array), -1).view(np.uint8)
    if spare := -row_bytes.shape[1] % 8:
        row_bytes = np.pad(row_bytes, ((0, 0), (0, spare)))
    return hash_words(row_bytes.view("<u8"))


def hash_numbers(numbers: NDArray[Any]) -> Hashes:
    """By value: 3, 3.0 and float32's 3.0 hash alike."""
    bits = (numbers.astype(np.float64) + 0.0).view(np.uint64)
    return mix(np.where(np.isnan(numbers), np.uint64(0x7FF8 << 48), bits))


def hash_bytes(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def hash_texts(texts: Iterable[str]) -> Hashes:
    return np.fromiter((hash_bytes(text.encode(errors="surrogatepass")) for text in texts), dtype=np.uint64)


def salt_repeats(hashes: Hashes, order: Hashes | None = None) -> Hashes:
    """Make a source's hashes distinct: a repeated one becomes words(hash, occurrence from 0, sum of all the hashes).

    A row that repeats within one source is likely to turn up in another by chance, and must not pass for a row seen
    before. The sum names the source whatever the order of its rows. Occurrences are counted by `order`, then by place.
    """
    repeats = repeated(hashes)
    if not len(repeats):
        return hashes
    blocks = np.array_split(hashes, 1 + len(hashes) // _WORDS_AT_ONCE)
    places = np.flatnonzero(
        np.concatenate([repeats.take(np.searchsorted(repeats, block), mode="clip") == block for block in blocks])
    )
    if order is not None:
        places = places[np.argsort(order[places], kind="stable")]
    places = places[np.argsort(hashes[places], kind="stable")]
    ordered = hashes[places]
    occurrence = (np.arange(len(ordered)) - np.searchsorted(ordered, ordered)).astype(np.uint64)
    salted = hashes.copy()
    salted[places] = combine(ordered, occurrence, np.full(len(ordered), hashes.sum(), dtype=np.uint64))
    return salted


def repeated(hashes: Hashes) -> Hashes:
    """Those that occur more than once, sorted."""
    ordered = np.sort(hashes)
    return np.asarray(ordered[1:][ordered[1:] == ordered[:-1]], dtype=np.uint64)


def shuffle_keys(count: int, seed: int, purpose: str) -> Hashes:
    """Sorting by these is a seeded shuffle that no library's version can alter."""
    start = np.uint64(hash_bytes(f"{purpose} {seed}".encode()))
    return mix(np.arange(count, dtype=np.uint64) * GAMMA + start)


def hash_values(inputs: Iterable[NDArray[Any]]) -> Hashes:
    """Of rows in any of several arrays, whatever their order, and whether their floats have 32 bits or 64."""
    plain = (each.astype(np.float32 if each.dtype.kind == "f" else each.dtype, copy=False) for each in inputs)
    return np.asarray(sum(hash_rows(each) for each in plain), dtype=np.uint64)
