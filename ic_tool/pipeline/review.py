"""The reviewer's part of a report, from the predictions that were measured."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ic_tool.core.errors import InputError
from ic_tool.core.pictures import thumbnail
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.core.preprocessing import Preprocessing, by_key
from ic_tool.data.rows import Rows
from ic_tool.fit.prior import weighted_to
from ic_tool.metrics.outcomes import Floats, weigh
from ic_tool.metrics.positive_class import USUAL_THRESHOLD
from ic_tool.metrics.results import main_places, reference_place
from ic_tool.metrics.review import Confusions, Mistake, Review
from ic_tool.pipeline.measure import Measured
from ic_tool.tasks.cases import cases_of, class_probabilities
from ic_tool.tasks.labels import name_key
from ic_tool.tasks.table import task_of

_WORST, _POINTS, _LONGEST_TEXT = 10, 100, 1000
_ID = re.compile(r"(.* )?(id|uid|uuid|key)")


def review_of(measured: Measured, preprocessing: Preprocessing, examples: int) -> Review:
    """Only the worst `examples` rows show their input."""
    roles, labelling = [each.role for each in measured.entries], measured.labelling
    places = dict.fromkeys((reference_place(roles), main_places(roles)[-1]))
    shown = [measured.entries[place].predictions for place in places]
    worst = _worst_rows(shown[-1], labelling, measured.rows, preprocessing, examples)
    if not task_of(labelling).has_classes or task_of(labelling).finds_boxes:
        return Review((), (), (), worst)
    found = [_confusions(weighted_to(measured.results.prior, each), labelling) for each in shown]
    return Review(labelling.names, tuple(found[0][1].tolist()), tuple(each for each, _ in found), worst)


def _confusions(whole: Predictions, labelling: Labelling) -> tuple[Confusions, Floats]:
    """With the count of each class."""
    rows, classes = whole.one_by_one, len(labelling.names)
    assert rows is not None
    times, cut = whole.decisions / len(rows), rows.threshold or USUAL_THRESHOLD
    matrices, confidences, wrong, weights = [], [], [], []
    for cases in cases_of(rows):
        top, size = cases.probabilities.argmax(axis=1), cases.probabilities.shape[1]
        actual = cases.labels if cases.labels.ndim == 1 else cases.labels.argmax(axis=1)
        decided = cases.probabilities[:, 1] >= cut if size == 2 else top
        kinds, kind = np.unique(actual * size + decided, return_inverse=True)
        matrices.append((kinds // size, kinds % size, np.bincount(kind, cases.weights) * times))
        confidences.append(cases.probabilities.max(axis=1))
        wrong.append(1 - cases.truth(top))
        weights.append(cases.weights)
    if task_of(labelling).one_class_a_row:
        ((actual, decided, sums),) = matrices
        cells = tuple(zip(actual.tolist(), decided.tolist(), sums.tolist(), strict=True))
        counts, found = (np.bincount(actual, each, classes) for each in (sums, sums * (actual == decided)))
    else:
        cells = ()
        counts, found = np.array([(sums @ actual, sums @ (actual * decided)) for actual, decided, sums in matrices]).T
    recalls = np.divide(found, counts, out=np.full(classes, np.nan), where=counts > 0)
    curve = _abstention(*map(np.concatenate, (confidences, wrong, weights)))
    return Confusions(cells, tuple(recalls.tolist()), *curve), counts.astype(np.float64)


def _abstention(confidence: Floats, wrong: Floats, weights: Floats) -> tuple[tuple[float, ...], tuple[float, ...]]:
    order = np.flatnonzero(weights)[np.argsort(-confidence[weights > 0], kind="stable")]
    answered, errors = weights[order].cumsum(), weigh(wrong, weights)[order].cumsum()
    ends = np.flatnonzero(np.diff(confidence[order], append=-1.0))  # no threshold parts equal probabilities
    marks = np.searchsorted(answered[ends], np.linspace(0, answered[-1], _POINTS + 1)[1:]).clip(max=len(ends) - 1)
    ends = ends[np.unique(marks)]
    return tuple((answered[ends] / answered[-1]).tolist()), tuple((errors[ends] / answered[ends]).tolist())


def _worst_rows(
    predictions: Predictions, labelling: Labelling, rows: Rows, preprocessing: Preprocessing, examples: int
) -> tuple[Mistake, ...]:
    single, task = predictions.one_by_one, task_of(labelling)
    assert single is not None
    losses, owners = task.nll(single.outputs, single.targets), single.owners
    if owners is not None:
        weights = torch.ones_like(losses) if single.weights is None else single.weights
        losses = (owners.bincount(losses * weights, len(rows)) / owners.bincount(weights, len(rows))).nan_to_num()
    places = losses.topk(min(max(_WORST, examples), len(losses))).indices
    keys, found = _ids(rows, places), []
    for rank, (place, key) in enumerate(zip(places.tolist(), keys, strict=True)):
        said = ("", "") if owners is not None else _in_words(single.take(slice(place, place + 1)), labelling)
        mistake, own = Mistake(rows.place(place), key, float(losses[place]), *said), rows.take(torch.tensor([place]))
        if rank < examples and own.sources[0].kind == "text":
            parts = (each[0] if isinstance(each[0], str) else " ".join(each[0]) for each in next(own.texts()))
            mistake = replace(mistake, text=" | ".join(parts)[:_LONGEST_TEXT])
        elif rank < examples and own.sources[0].kind == "images" and owners is None:
            images = [each[0] for each in by_key(next(own.batches(1, preprocessing))).values() if each.ndim == 4]
            mistake = replace(mistake, picture=thumbnail(images[0]) if images else b"")
        found.append(mistake)
    return tuple(found)


def _ids(rows: Rows, places: Tensor) -> Sequence[str]:
    """From an unused column that is named as an id, and has another value in each row."""
    for name in (name for name in rows.sources[0].unused() if _ID.fullmatch(name_key(name))):
        try:
            if len(set(values := rows.column(name))) == len(rows):
                return [f"{name} {values[place]}" for place in places.tolist()]
        except InputError:  # not every source has it, or it is not one value a row
            continue
    return [""] * len(places)


def _in_words(row: Predictions, labelling: Labelling) -> tuple[str, str]:
    """Its label, and what the model said."""
    task, names = task_of(labelling), labelling.names
    if not task.has_classes:
        actual, predicted = (", ".join(f"{each:.6g}" for each in own[0].tolist()) for own in (row.targets, row.outputs))
        return actual, predicted
    rivals = [each[0] for each in class_probabilities(row.task, row.outputs)]
    if not task.one_class_a_row:
        given = (name for name, each in zip(names, rivals, strict=True) if each[1] > USUAL_THRESHOLD)
        return ", ".join(names[at] for at in (row.targets[0] > 0.5).nonzero()[:, 0].tolist()), ", ".join(given)
    label = task.by_class(row).targets[0]
    return names[int(label.argmax() if label.ndim else label)], f"{names[rivals[0].argmax()]} ({rivals[0].max():.1%})"
