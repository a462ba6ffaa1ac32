"""Signs that the data is not what the model was trained for. A refit would absorb such a fault and call it a gain."""

import math

import numpy as np
import torch

from ic_tool.core.choices import Task
from ic_tool.core.errors import listing
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.outcomes import Floats, outcomes_of
from ic_tool.metrics.reordering import better_class_order, better_column_order, thinned

_FEWEST_ROWS = 30  # to call a model no better than chance
_FAR_WORSE = 5
_CHECK_INPUTS = (
    "Check the preprocessing (normalisation, standardising, image size, order of the features) and the labels."
)


def find_mismatch(predictions: Predictions, labelling: Labelling) -> str | None:
    """The fault and its remedy, if classes are out of order or a target is in other units."""
    predictions = predictions.hardened()
    if predictions.task in (Task.MULTICLASS, Task.BINARY):
        return _misordered_classes(_as_multiclass(predictions), labelling)
    sample = thinned(predictions)
    if misordered := _misordered_columns(sample, labelling):
        return misordered
    if predictions.task is Task.MULTILABEL:
        return None
    columns = zip(labelling.names, sample.outputs.T.numpy(), sample.targets.T.numpy(), strict=True)
    return next((fault for column in columns if (fault := _other_units(*column))), None)


def find_doubts(predictions: Predictions) -> list[str]:
    """Warnings about a model that knows next to nothing of these rows."""
    if len(predictions) < _FEWEST_ROWS:
        return []
    sample = thinned(predictions).hardened()
    luck = min(3 / math.sqrt(len(sample)), 0.2)  # the correlation that so many rows can show by chance
    if sample.task is Task.REGRESSION:
        errors = sample.targets - sample.outputs
        columns = zip(sample.outputs.T.numpy(), sample.targets.T.numpy(), strict=True)
        best = max(_correlation(*column) for column in columns)
        error, spread = (
            float(each.square().mean().sqrt()) for each in (errors, sample.targets - sample.targets.mean(0))
        )
        if error > _FAR_WORSE / 2 * spread > 0:
            return [f"The RMSE is {error:.6g}, where predicting the mean gives {spread:.6g}. {_CHECK_INPUTS}"]
        if best >= max(0.1, luck):
            return []
        return [f"The predictions hardly follow the targets (correlation {best:.2f}). {_CHECK_INPUTS}"]
    outcomes = outcomes_of(sample)
    accuracy, loss = float(outcomes.correct.mean()), float(outcomes.loss.mean())
    guessing = float(np.log(sample.outputs.shape[1] if sample.task is Task.MULTICLASS else 2))
    if loss > _FAR_WORSE * guessing:
        return [f"The loss is {loss:.3g}, where an even guess gives {guessing:.2f}. {_CHECK_INPUTS}"]
    if sample.task is not Task.MULTICLASS or sample.outputs.shape[1] == 2:
        # A sound model may never predict a rare class, so judge how it ranks the rows.
        ranking = _ranking(sample)
        if not ranking < 0.5 + max(0.05, 0.6 * luck):
            return []
        level = "worse than" if ranking < 0.4 else "near"
        return [f"The model is {level} chance (accuracy {accuracy:.1%}, ROC AUC {ranking:.2f}). {_CHECK_INPUTS}"]
    classes = sample.outputs.shape[1]
    truth, choice = (np.bincount(each, minlength=classes) for each in (sample.targets.numpy(), outcomes.choice[0]))
    chance = float(truth @ choice) / len(sample) ** 2
    if truth.max() == len(sample):
        chance = 1 / classes
    if accuracy - chance >= min(0.1 * (1 - chance), max(2 * chance, 0.02)):
        return []
    return [f"Accuracy is {accuracy:.1%}, near chance ({chance:.1%}). {_CHECK_INPUTS}"]


def looks_memorised(held_out: Predictions, train: Predictions | None) -> str | None:
    """A warning if the model does as well on held-out rows as networks do on those they were trained on."""
    if held_out.task not in (Task.MULTICLASS, Task.BINARY) or len(held_out) < 200:
        return None
    sample = thinned(held_out).hardened()
    outcomes = outcomes_of(sample)
    accuracy = float(outcomes.correct.mean())
    by_guessing = len(sample) - int(sample.targets.long().flatten().bincount().max())
    mistakes, expected = (1 - accuracy) * len(sample), float((1 - outcomes.confidence).sum())
    # A rare class makes any model accurate, and on new rows even an accurate one errs about as often as it expects to.
    if accuracy < 0.995 or by_guessing < 100 or mistakes > min(0.02 * by_guessing, expected / 3) or held_out.is_soft:
        return None
    if train is not None and outcomes.loss.mean() > 2 * outcomes_of(thinned(train)).loss.mean():
        return None
    return (
        f"The held-out rows look memorised: the model gets {accuracy:.2%} of them right. If it was trained on them, "
        "a calibration made on them will not hold on new rows. Use rows that it has never seen."
    )


def _as_multiclass(predictions: Predictions) -> Predictions:
    if predictions.task is Task.MULTICLASS:
        return predictions
    logits = torch.nn.functional.pad(predictions.outputs, (1, 0))
    return Predictions(Task.MULTICLASS, logits, (predictions.targets.flatten() > 0.5).long())


def _misordered_classes(predictions: Predictions, labelling: Labelling) -> str | None:
    if (found := better_class_order(predictions.outputs, predictions.targets)) is None:
        return None
    order, accuracy = found
    present = float((predictions.outputs.max(dim=1).indices == predictions.targets).double().mean())
    worse = " The model is worse than chance as it stands." if present < 1 / predictions.outputs.shape[1] else ""
    return (
        f"{_describe(order, labelling, 'classes')}: reordering them raises accuracy from {present:.1%} to "
        f'{accuracy:.1%}.{worse} Check the label order, and set "classes" in the spec to the model\'s own order.'
    )


def _misordered_columns(predictions: Predictions, labelling: Labelling) -> str | None:
    values = predictions.outputs.sigmoid() if predictions.task is Task.MULTILABEL else predictions.outputs
    if values.shape[1] < 2 or not (order := better_column_order(values, predictions.targets)):
        return None
    return (
        f"{_describe(order, labelling, 'targets')}: each is predicted far better by another output than by its own. "
        "List the targets in the model's own order."
    )


def _describe(order: dict[int, int], labelling: Labelling, kind: str) -> str:
    pairs = [(labelling.names[label], labelling.names[output]) for label, output in order.items()]
    if len(pairs) == 2 and pairs[0] == pairs[1][::-1]:
        return f'The {kind} "{pairs[0][0]}" and "{pairs[0][1]}" look swapped against the model\'s order'
    moves = listing([f'"{label}" is predicted as "{output}"' for label, output in pairs], most=4)
    return f"{len(pairs):,} {kind} look out of the model's order ({moves})"


def _other_units(name: str, predicted: Floats, actual: Floats) -> str | None:
    if len(actual) < 2 or not predicted.std() or not actual.std():
        return None
    if (
        actual.min() >= 0
        and actual.max() <= 1
        and (np.abs(predicted - 0.5) > 1).mean() > 0.2
        and _correlation(predicted, actual) > 0.5
    ):
        return (
            f'The target "{name}" lies between 0 and 1, but the model\'s output runs from {predicted.min():.3g} to '
            f"{predicted.max():.3g}. If that is a logit and these are soft labels, pass --task binary or --task "
            'multilabel; if the model predicts a scaled target, set "target_scale" in the spec.'
        )
    if actual.min() >= 0 and len(actual) >= _FEWEST_ROWS:
        logs = np.log(actual) if actual.min() > 0 else np.log1p(actual)
        if np.square(logs - predicted).mean() < min(logs.var(), np.square(actual - predicted).mean() / 2):
            return (
                f'The model\'s output follows the logarithm of the target "{name}", and not the target itself. Give '
                "the target as the model was trained on it."
            )
    size = math.sqrt(np.square(actual).mean() / np.square(predicted).mean())
    stretch = float(actual.std() / predicted.std())
    shift = abs(float(actual.mean() - predicted.mean())) / max(actual.std(), predicted.std())
    # The better the outputs follow the targets, the less of a gap an untrained network could explain.
    correlation = _correlation(predicted, actual)
    if correlation * math.sqrt(len(actual)) < 4:
        correlation = 0.0
    if not (
        not 1 / 100 < size < 1000
        or (correlation > 0.4 and not 1 / 30 < size < 100)
        or (correlation > 0.6 and shift > 3)
        or (correlation > 0.8 and not 1 / 8 < stretch < 8)
    ):
        return None
    return (
        f'The target "{name}" and the model\'s output are in different units: the target has mean {actual.mean():.6g} '
        f"and standard deviation {actual.std():.6g}, the output {predicted.mean():.3g} and {predicted.std():.3g}. "
        'If the model predicts a scaled target, set "target_scale" in the spec to the mean and std used in training; '
        "if not, check how the features are standardised."
    )


def _correlation(predicted: Floats, actual: Floats) -> float:
    spread = float(predicted.std() * actual.std())
    return float(((predicted - predicted.mean()) * (actual - actual.mean())).mean()) / spread if spread else 0.0


def _ranking(predictions: Predictions) -> float:
    """ROC AUC, averaged over the labels that occur both ways; NaN if none does."""
    scores = predictions.outputs.diff(dim=1) if predictions.task is Task.MULTICLASS else predictions.outputs
    areas = []
    for score, positive in zip(
        scores.T.numpy(), predictions.targets.reshape(scores.shape).T.numpy() > 0.5, strict=True
    ):
        if positive.any() and not positive.all():
            negatives, positives = np.sort(score[~positive]), score[positive]
            beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
            areas.append(float(beaten.mean()) / (2 * len(negatives)))
    return sum(areas) / len(areas) if areas else math.nan
