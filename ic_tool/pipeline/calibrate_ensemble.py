"""One temperature for the mixture of several models."""

from collections.abc import Sequence
from dataclasses import replace

from ic_tool.core import ranks
from ic_tool.core.choices import EnsembleLoss
from ic_tool.core.errors import InputError
from ic_tool.core.messages import warning
from ic_tool.data.splits import Splits
from ic_tool.fit.methods import TEMPERATURE
from ic_tool.fit.mixture import growing_mixtures, mixture_temperature
from ic_tool.fit.result import Fit
from ic_tool.pipeline.calibrate import Calibrated
from ic_tool.pipeline.checks.leaks import check_overlap
from ic_tool.pipeline.checks.predictions import check_predictions
from ic_tool.pipeline.checks.result import check_result
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.measure import Entry, measure
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.prior import MOVED, check_prior, find_prior, moved_to
from ic_tool.pipeline.threshold import moved_threshold
from ic_tool.tasks.table import task_of


def calibrate_ensemble(
    context: Context, members: Sequence[Predictor], splits: Splits, loss: EnsembleLoss
) -> Calibrated:
    if not task_of(members[0].labelling).has_classes:
        raise InputError("--ensemble: fits a temperature, which regression has none of. Calibrate each member alone.")
    if splits.validation is None:
        raise InputError(f'{context.dataset.name}: a temperature needs held-out rows. Add "validation" or "test".')
    check_prior(context, members[0].labelling, splits.validation, splits.test, movers=members)
    held_out = [member.predict(splits.validation, f"Validation rows, {member.name}") for member in members]
    for member, predictions in zip(members, held_out, strict=True):
        check_predictions(context, member, splits.validation, predictions, fitting=True)
    check_overlap(context, splits)

    temperature, warnings = ranks.agree(mixture_temperature(held_out, loss))
    context.messages.add(*map(warning, warnings))
    reason = (
        f"It minimises the mixture's {'Brier score' if loss is EnsembleLoss.BRIER else 'loss'} on the validation rows."
    )
    fit = Fit((), TEMPERATURE, "one temperature for every member", reason, temperature)
    if temperature == 1:
        fit = Fit((), "none", "unchanged", "No temperature helps.")

    heads = [member.backend.head.scaled(1 / temperature) for member in members]
    if prior := find_prior(context, members, heads, splits.validation, rescale=False):
        tempered = [replace(each, outputs=each.outputs / temperature) for each in held_out]
        heads = ranks.agree([moved_to(prior, *pair, rescale=False)[0] for pair in zip(heads, tempered, strict=True)])
        chosen = "prior" if temperature == 1 else f"{fit.chosen} + prior"
        fit = replace(
            fit, mode="vector" if temperature == 1 else fit.mode, chosen=chosen, reason=f"{fit.reason} {MOVED}"
        )

    before, after = [], []
    for member, head in zip(members, heads, strict=True):
        features = member.features(splits.test, f"Test rows, {member.name}")
        before.append(member.predictions(splits.test, features))
        after.append(member.predictions_as_stored(splits.test, features, head))
    name, (*_, old), (*_, new) = f"ensemble of {len(members)}", growing_mixtures(before), growing_mixtures(after)
    if old.threshold is not None:
        rows = splits.validation
        moved = [
            each.predictions(rows, each.features(rows, "Validation rows"), head)
            for each, head in zip(members, heads, strict=True)
        ]
        (*_, first), (*_, second) = growing_mixtures(held_out), growing_mixtures(moved)
        new = replace(new, threshold=moved_threshold(first, second, context.messages))
    entries = [Entry(name, "original", old), Entry(f"{name} + T{' + prior' * bool(prior)}", "final", new)]
    measured = measure(context, entries, members[0].labelling, splits.test, splits.in_sample, prior=prior)
    check_result(context, members[0], splits, fit, measured)
    return Calibrated(fit, heads, measured)
