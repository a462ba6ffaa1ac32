"""One temperature for the mixture of several models."""

from collections.abc import Sequence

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
from ic_tool.tasks.table import TASKS


def calibrate_ensemble(
    context: Context, members: Sequence[Predictor], splits: Splits, loss: EnsembleLoss
) -> Calibrated:
    if not TASKS[members[0].labelling.task].has_classes:
        raise InputError("--ensemble: fits a temperature, which regression has none of. Calibrate each member alone.")
    if splits.validation is None:
        raise InputError(f'{context.dataset.name}: a temperature needs held-out rows. Add "validation" or "test".')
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

    before, after, heads = [], [], [member.backend.head.scaled(1 / temperature) for member in members]
    for member, head in zip(members, heads, strict=True):
        features = member.features(splits.test, f"Test rows, {member.name}")
        before.append(member.predictions(splits.test, features))
        after.append(member.predictions_as_stored(splits.test, features, head))
    name, (*_, old), (*_, new) = f"ensemble of {len(members)}", growing_mixtures(before), growing_mixtures(after)
    entries = [Entry(name, "original", old), Entry(f"{name} + T", "final", new)]
    measured = measure(context, entries, members[0].labelling, splits.test, splits.in_sample)
    check_result(context, members[0], splits, fit, measured)
    return Calibrated(fit, heads, measured)
