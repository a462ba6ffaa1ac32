"""The last step of every calibration: measure the choice on the test rows, give them their veto, and check it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ic_tool.core import ranks
from ic_tool.core.curves import Curve
from ic_tool.core.head import Head
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions, joined
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits
from ic_tool.fit.methods import TEMPERATURE
from ic_tool.fit.result import Fit
from ic_tool.metrics.results import Results
from ic_tool.metrics.values import Prior
from ic_tool.pipeline.checks.predictions import check_predictions
from ic_tool.pipeline.checks.prior import check_classes
from ic_tool.pipeline.checks.promise import check_promise
from ic_tool.pipeline.checks.readings import Written, check_readings
from ic_tool.pipeline.checks.result import check_confidence, check_gain, check_harm, note_higher_ece
from ic_tool.pipeline.checks.suitability import check_suitability
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.decide import as_decided_today, decided
from ic_tool.pipeline.measure import Entry, Measured, measure
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.variants import Variant, score


@dataclass(frozen=True)
class Choice:
    """What the validation rows have led to."""

    fit: Fit
    variants: Sequence[Variant]  # the original, each stage, and the result
    selected: int  # the place of the one that was selected, before a prior or a conformal offset moved it
    validation: Sequence[Predictions]  # of each original member, if there are such rows
    is_automatic: bool  # the user named no mode, prior or coverage
    by_brier: bool = False  # the user asked for a lower Brier score
    prior: Prior | None = None
    curves: Sequence[Curve] = ()
    train_rows: Rows | None = None  # those that shaped the result
    start: int = 0  # the place of the one that the fit started from


@dataclass(frozen=True)
class Calibrated:
    fit: Fit
    predictors: Sequence[Predictor]  # that the heads belong to: those given, or one with new BatchNorm statistics
    heads: Sequence[Head | None]  # None where nothing helped
    measured: Measured  # on the test rows: before, each stage, after
    against_baseline: Results | None  # the baseline, and the result
    train_rows: Rows | None
    remark: str = ""  # on what is written, for the verdict


def conclude(context: Context, splits: Splits, choice: Choice, baseline: Predictor | None) -> Calibrated:
    labelling, originals = choice.variants[0].members[0].predictor.labelling, choice.variants[choice.start].members

    def measured_with(entries: Sequence[Entry]) -> Measured:
        return measure(context, entries, labelling, splits.test, splits.in_sample, choice.curves, choice.prior)

    variants, refusals = decided(context, splits, choice.variants, choice.prior)
    today, choice = as_decided_today(variants[0], choice.variants[0].threshold), replace(choice, variants=variants)
    alone = [Variant.of(each.predictor, "model") for each in originals] if originals[1:] else []
    scored = score(context, splits.test, [today, *variants[1:-1], *alone, variants[-1]], "Test rows")
    entries, refusal = [*scored[: len(variants) - 1], scored[-1]], refusals[-1]
    check_classes(context, labelling, entries[0].predictions)
    measured = measured_with(entries)
    before, *_, after = measured.results.results
    loss = "brier" if choice.by_brier else next(iter(after.metrics))
    rises = choice.is_automatic and not splits.in_sample and after.metrics[loss] > before.metrics[loss]
    if not (rises and splits.are_alike):  # between random halves a rise is bad luck, and the veto settles it
        check_harm(context, loss, before, after)
    if ranks.agree(rises and Doubt.WORSE not in context.messages.doubts):
        choice = _vetoed(choice, before.metrics[loss], after.metrics[loss])
        unchanged, refusal = replace(entries[0], name="unchanged", role="final"), refusals[0]
        if today is not variants[0]:
            (unchanged,) = score(context, splits.test, choice.variants[-1:], "Test rows")
        measured = measured_with([*entries[:-1], replace(entries[-1], role="stage"), unchanged])
    note_higher_ece(context, before, measured.results.results[-1])
    own = scored[-1 - len(alone) : -1] if alone else [entries[choice.start]]
    _check(context, splits, choice, measured, [each.predictions for each in own])
    if refusal and not context.messages.doubts:  # a fault in the data would be the real cause
        raise refusal
    check_promise(context, measured.results)

    final, compared = choice.variants[-1], None
    if baseline:
        compared = measured_with(score(context, splits.test, [Variant.of(baseline, "baseline"), final])).results
    predictors, heads = [each.predictor for each in final.members], [each.head for each in final.members]
    return Calibrated(choice.fit, predictors, heads, measured, compared, choice.train_rows)


def _vetoed(choice: Choice, before: float, after: float) -> Choice:
    (original, *stages, final), fit = choice.variants, choice.fit
    reason = f"{fit.chosen} was chosen, but it raises the test loss from {before:.4g} to {after:.4g}."
    candidates = (
        replace(each, verdict="higher test loss") if each.verdict == "chosen" else each for each in fit.candidates
    )
    variants = [original, *stages, replace(final, role="stage"), replace(original, name="unchanged", role="final")]
    unchanged = Fit((), "none", "unchanged", reason, candidates=tuple(candidates))
    return replace(choice, fit=unchanged, variants=variants, selected=0, train_rows=None)


def _check(context: Context, splits: Splits, choice: Choice, measured: Measured, tested: Sequence[Predictions]) -> None:
    """`tested` are each original member's."""
    originals, results = choice.variants[choice.start].members, choice.variants[-1].members
    before, selected = measured.entries[choice.start].predictions, measured.entries[choice.selected].predictions
    first, is_changed = originals[0].predictor, choice.fit.mode != "none"
    if not splits.test_is_validation:
        check_predictions(context, first, splits.test, before, fitting=False, doubts=not choice.validation)
    for place, (original, result, held_out) in enumerate(zip(originals, results, tested, strict=True)):
        given = original.predictor
        if choice.validation and not splits.in_sample and held_out.owners is None:
            held_out = replace(joined(choice.validation[place], held_out), groups=splits.held_out.groups)
        check_suitability(context, given, splits.held_out, held_out, result.head if result.predictor is given else None)
        if is_changed:
            check_readings(context, given, splits.test, Written(result.predictor, result.head))
    if is_changed and not splits.are_new:
        check_confidence(context, before, measured.entries[-1].predictions)
    if choice.selected and choice.fit.mode != TEMPERATURE:
        check_gain(context, first, before, selected)
