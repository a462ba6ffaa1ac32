"""Finding a tagger's scheme, where the data's tags may be in another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Labelling
from ic_tool.data.dataset import Dataset
from ic_tool.data.rows import Rows
from ic_tool.data.source import Source
from ic_tool.tasks.class_names import class_places
from ic_tool.tasks.labels import fold
from ic_tool.tasks.tag_schemes import NO_TAG, SCHEMES, in_scheme, letters_of, schemes_of

WordLogits = Callable[[Rows, Labelling], Sequence[Tensor]]  # for each row (outputs, words), NaN for a word that is cut

_ROWS_READ, _ROWS_RUN = 1000, 32
_SLIPS = 0.05  # of the tags in spans: so many may break a scheme, and are then taken as they are written
_SURE = math.log(10)


def with_tag_scheme(dataset: Dataset, labelling: Labelling, word_logits: WordLogits) -> Labelling:
    """A refit would teach the model the data's scheme, and production would then misread its tags."""
    sources = [each for each in dataset.held_out_first if each.tags]
    if not sources or not (schemes := schemes_of(labelling.names)):
        return labelling
    samples = [_sample(source) for source in sources]
    owns = [_scheme_of(dataset, source, rows) for source, rows in zip(sources, samples, strict=True)]
    if None in owns:
        return labelling
    scheme = schemes[0]
    if len(schemes) > 1 and (odds := _odds_of_the_first(sources[0], samples[0], schemes, labelling, word_logits)) <= 0:
        # A weak model may lean to I, which is the commoner tag. One that has seldom seen a B is sure.
        scheme = schemes[1] if odds < -_SURE else _fallback(dataset, samples[0], schemes)
    for source, rows, own in zip(sources, samples, owns, strict=True):
        if _letters(source) - {*SCHEMES[scheme]} or _share_changed(rows, scheme) > _SLIPS:
            dataset.messages.note(f"{source.name}: its tags are in {own}, and are converted to the model's {scheme}.")
            labelling = replace(labelling, tag_scheme=scheme)
    return labelling


def _scheme_of(dataset: Dataset, source: Source, rows: dict[int, list[str]]) -> str | None:
    shares, letters = {each: _share_changed(rows, each) for each in SCHEMES}, _letters(source)
    nearest = min(SCHEMES, key=lambda each: (shares[each], {*SCHEMES[each]} != letters))
    if shares[nearest] <= _SLIPS:
        return nearest
    row = next(row for row, tags in rows.items() if _share_changed({row: tags}, nearest))
    dataset.messages.doubt(
        Doubt.LABELS,
        f"{source.name}: its tags follow no one scheme, and are taken as they are written. {shares[nearest]:.0%} of "
        f"those in spans break {nearest}, as at {source.place(row)}. Give them all in one scheme.",
    )
    return None


def _letters(source: Source) -> set[str]:
    counts = source.tags.word_counts() if source.tags else {}
    return letters_of(word for word, count in counts.items() if count)


def _sample(source: Source) -> dict[int, list[str]]:
    return {row: source.label_map(row).tolist() for row in range(0, len(source), 1 + len(source) // _ROWS_READ)}


def _share_changed(rows: dict[int, list[str]], scheme: str) -> float:
    pairs = [pair for tags in rows.values() for pair in zip(tags, in_scheme(tags, scheme), strict=True)]
    changed = [fold(tag) != fold(other) for tag, other in pairs if fold(tag) not in ("o", NO_TAG)]
    return sum(changed) / max(1, len(changed))


def _odds_of_the_first(
    source: Source, rows: dict[int, list[str]], schemes: Sequence[str], labelling: Labelling, word_logits: WordLogits
) -> float:
    """The model's median log odds of one scheme's tag against the other's, at the words where those differ.

    Infinite if there are none, since either scheme will then do.
    """
    choices, lacking = {}, 0
    for row, tags in rows.items():
        first, second = (class_places(tuple(in_scheme(tags, each)), labelling.names) for each in schemes)
        lacking += int(((first < 0) & (second >= 0)).sum())
        if len(words := np.flatnonzero((first != second) & (first >= 0) & (second >= 0))):
            choices[row] = words, first[words], second[words]
    if lacking:  # it has I-PER and no B-PER
        return -math.inf
    if not (chosen := list(choices)[:: 1 + len(choices) // _ROWS_RUN]):
        return math.inf
    logits = word_logits(Rows((source,), np.array(chosen)), replace(labelling, tag_scheme=schemes[0]))
    odds = np.concatenate(
        [
            (each[first, words] - each[second, words]).numpy()
            for each, (words, first, second) in zip(logits, map(choices.__getitem__, chosen), strict=True)
        ]
    )
    return float(np.nanmedian(odds)) if np.isfinite(odds).any() else math.inf


def _fallback(dataset: Dataset, rows: dict[int, list[str]], schemes: Sequence[str]) -> str:
    scheme = min(schemes, key=lambda each: _share_changed(rows, each))
    dataset.messages.doubt(
        Doubt.LABELS,
        f"{dataset.name}: its tags are read as {scheme}, but the model's outputs do not show whether it was trained on "
        f"{' or on '.join(schemes)}, which have the same tags. Give the tags in the scheme of its training.",
    )
    return scheme
