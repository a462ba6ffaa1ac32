"""Rows whose classes are more balanced than the model expects, as resampling leaves them.

A model that was trained with class weights expects more balance than its rows have. An offset mends that.
"""

from dataclasses import replace

import torch
from scipy.special import chdtri
from torch import Tensor

from ic_tool.core.choices import Split
from ic_tool.core.errors import listing
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.fit.prior import balance, class_shares
from ic_tool.pipeline.checks.means import mean_of
from ic_tool.pipeline.context import Context
from ic_tool.tasks.table import task_of

_FEWEST_OF_A_CLASS = 5
_FALSE_ALARM = 1e-3
_TOWARD_BALANCE = 0.05  # the rise in entropy, as a share of how far the shares have moved
# Of the loss, should production have the shares that the model expects. Of many offsets, some are always off.
_LEAST_HARM = 0.02  # with two classes; it grows with the root of their number
_LEAST_LOSS = 0.2  # the few mistakes of a very accurate model make slight offsets look like very uneven shares
_HARM_OF_UNEVEN = 0.15  # of over two classes that show no cap
_SURE_HARM = 0.1  # and where the training rows have these rows' shares, so that the model is more likely to be biased


def check_shares(
    context: Context, name: str, labelling: Labelling, predictions: Predictions, copies: Tensor | None
) -> None:
    """`copies` has the place of each row's first copy."""
    task = task_of(labelling)
    is_soft = predictions.targets.is_floating_point() and bool(predictions.targets.frac().any())
    if context.dataset.deployment.prior or not task.one_class_a_row or is_soft:
        return
    rows = task.by_class(predictions)
    firsts = None if copies is None else rows.take(copies == torch.arange(len(rows)))
    present = rows.targets.bincount(minlength=rows.outputs.shape[1]) >= _FEWEST_OF_A_CLASS
    if present.sum() < 2 or not rows.outputs.isfinite().all():
        return
    counts, rows = rows.targets.bincount(), _among(rows, present).thinned()
    # Of many classes, a briefly trained network often favours some. Capping the common ones leaves them equal.
    is_capped = int(present.sum()) == 2 or int((counts >= counts.max() - 1).sum()) >= max(2, int(present.sum()) / 4)
    seen, cause = class_shares(rows), "the model's outputs suit"
    if firsts is not None and _is_oversampled(rows, once := _among(firsts, present)):
        expected, cause = class_shares(once), "the rows without their copies have"
    elif (found := _expected_shares(rows)) and found[1] > (
        _least_harm(context, labelling, seen, found[0], present) if is_capped else _HARM_OF_UNEVEN
    ):
        expected = found[0]
    else:
        return
    names = [each for each, kept in zip(labelling.names, present.tolist(), strict=True) if kept]
    most = [each for each in (seen - expected).argsort(descending=True)[:3].tolist() if seen[each] > expected[each]]
    moves = listing(
        [f'"{names[each]}" is {seen[each]:.1%} of the rows, where {cause} {expected[each]:.1%}' for each in most]
    )
    context.messages.doubt(
        Doubt.SHARES,
        f"{name} on {context.dataset.name}: {moves}. If the rows were resampled, these figures and a calibration are "
        "wrong in production.",
    )


def _among(rows: Predictions, present: Tensor) -> Predictions:
    rows = rows.take(present[rows.targets])
    return replace(rows, outputs=rows.outputs[:, present], targets=present.cumsum(0)[rows.targets] - 1)


def _expected_shares(rows: Predictions) -> tuple[Tensor, float] | None:
    """Those that are clearly less balanced than the rows', and the harm that the rows' offsets would do under them.

    What a model expects depends on whether its scale is taken as right, so the sign must show both ways.
    """
    seen, found = class_shares(rows), []
    for rescale in (False, True):
        balanced = balance(rows, rescale=rescale)
        expected = balanced.offsets.neg().softmax(0)
        more_even = (torch.special.entr(seen) - torch.special.entr(expected)).sum()
        if more_even <= _TOWARD_BALANCE * (seen * (seen / expected).log()).sum():
            return None
        scaled = replace(rows, outputs=rows.outputs * balanced.factor)
        before, after = (_losses(rows, each) for each in (scaled.outputs, balanced.logits(rows.outputs, seen)))
        gain = mean_of(rows, before - after)
        dependence = max(1.0, gain.error**2 * len(rows) / float((before - after).var()))
        if 2 * len(rows) * gain.value / dependence < chdtri(len(seen) - 1, _FALSE_ALARM):
            return None
        found.append((expected, _harm(rows, expected, before, after)))
    return min(found, key=lambda each: each[1])


def _is_oversampled(rows: Predictions, once: Predictions) -> bool:
    """Whether the copies favour some classes, by more than chance, and by enough to matter."""
    seen, plain = class_shares(rows), class_shares(once)
    if not plain.all():
        return False
    shift = (seen / plain).log()
    # Copies that fall on rows at random move the shares too, the more so the more uneven they are.
    noise = 1 / rows.independent_rows - 1 / len(once)
    if noise <= 0 or float(((seen - plain).square() / plain).sum()) / noise < chdtri(len(seen) - 1, _FALSE_ALARM):
        return False
    right = balance(once, rescale=True).logits(once.outputs, plain)
    return _harm(once, plain, _losses(once, right), _losses(once, right + shift)) > _LEAST_HARM / 4


def _least_harm(context: Context, labelling: Labelling, seen: Tensor, expected: Tensor, present: Tensor) -> float:
    least = min(_LEAST_HARM * (len(seen) / 2) ** 0.5, _SURE_HARM)
    if Split.TRAIN not in context.dataset.given or len(context.dataset.given) == 1:
        return least
    targets = context.dataset.split(Split.TRAIN).targets(labelling)
    classes = targets.argmax(1) if targets.ndim > 1 and targets.shape[1] > 1 else targets.flatten().round().long()
    trained = classes.bincount(minlength=len(present))[present] / len(classes)
    return _SURE_HARM if (trained - seen).abs().sum() < (trained - expected).abs().sum() else least


def _losses(rows: Predictions, logits: Tensor) -> Tensor:
    return task_of(rows).nll(logits, rows.targets)


def _harm(rows: Predictions, shares: Tensor, before: Tensor, after: Tensor) -> float:
    weights = (shares / class_shares(rows))[rows.targets]
    old, new = (rows.mean((weights * each).numpy()) for each in (before, after))
    return (new - old) / max(old, _LEAST_LOSS if len(shares) > 2 else 0.0)
