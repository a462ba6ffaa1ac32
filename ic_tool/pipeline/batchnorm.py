"""`--batchnorm`: the model with fresh BatchNorm statistics, and its own best head, as one more candidate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import torch

from ic_tool.backends.backend import naming_source
from ic_tool.core import ranks
from ic_tool.core.features import Features
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, sample
from ic_tool.fit.calibrate_head import calibrate_head
from ic_tool.fit.methods import TEMPERATURE
from ic_tool.fit.options import FitOptions
from ic_tool.fit.result import Candidate, Fit, Stage
from ic_tool.fit.selection import LEAST_GAIN
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor

# Gives the model with the statistics of these rows, or why there is none.
Renormalise: TypeAlias = Callable[[Predictor, Rows], Predictor | str]

MODE, NAME = "batchnorm", "BatchNorm"
_FEWEST_ROWS, _MOST_ROWS = 100, 10_000
_FEWEST_WITH_POSITIONS, _MOST_WITH_POSITIONS = 10, 500


@dataclass(frozen=True, eq=False)
class Selected:
    predictor: Predictor
    validation: Features | None
    fit: Fit


def with_batchnorm(
    context: Context, plain: Selected, splits: Splits, train: Rows | None, options: FitOptions, renormalise: Renormalise
) -> Selected:
    """The better of the two on the validation rows. `train` are the rows that the head was refitted on."""
    original = plain.predictor
    if splits.validation is None or plain.validation is None:
        return _not_tried(context, plain, "there are no held-out rows to judge new statistics on")
    if options.keep_ranking:
        return _not_tried(context, plain, "new statistics would change the ranking that --threshold keeps")
    fewest, most = (
        (_FEWEST_WITH_POSITIONS, _MOST_WITH_POSITIONS)
        if plain.validation.owners is not None
        else (_FEWEST_ROWS, _MOST_ROWS)
    )
    if context.dataset.unlabeled is not None:
        kind, rows = "unlabeled", context.dataset.unlabeled_rows()
    else:
        kind, rows = ("validation", splits.validation) if splits.train is None else ("training", splits.train)
    if len(rows) < fewest:
        why = f"{len(rows):,} {kind} rows are too few for new statistics. --unlabeled can give {fewest} or more"
        return _not_tried(context, plain, why)
    rows = sample(rows, most, context.seed)
    shuffled = rows.take(torch.randperm(len(rows), generator=torch.Generator().manual_seed(context.seed)))
    with naming_source(rows.sources[0].name):
        fresh = renormalise(original, shuffled)
    if isinstance(fresh, str):
        return _not_tried(context, plain, fresh)

    validation = fresh.features(splits.validation, "Validation rows, new statistics")
    fit = calibrate_head(
        fresh.labelling,
        fresh.backend.head,
        None if train is None else fresh.matcher.capture(train, "Training rows, new statistics", sharded=True),
        validation,
        options,
        scale_only=fresh.backend.limit is not None,
        progress=context.progress,
        in_units_of=(original.backend.head, plain.validation),
    )
    fit = _after_new_statistics(ranks.agree(fit), fresh)
    source = f"BatchNorm's statistics were estimated afresh from {len(rows):,} {kind} rows"
    assert fit.held_out is not None
    assert plain.fit.held_out is not None
    new, old = fit.held_out, plain.fit.held_out
    won = new.loss < old.loss - LEAST_GAIN * old.nat
    verdict = "chosen" if won else "too small a gain to trust" if new.loss < old.loss else "higher loss"
    candidate = Candidate(fit.chosen, f"{kind} rows' inputs", new.loss, fit.penalty, verdict)
    figures = f"a held-out loss of {new.loss:.4g}, against {old.loss:.4g} with the old ones"
    if not won:
        context.messages.note(f"{source}, and not kept: they gave {figures}.")
        return replace(plain, fit=replace(plain.fit, candidates=(*plain.fit.candidates, candidate)))
    context.messages.note(f"{source}, and are written beside the head.")
    beaten = (
        replace(each, verdict="higher loss") if each.verdict in ("chosen", "as asked") else each
        for each in plain.fit.candidates
    )
    fit = replace(fit, reason=f"{source}. With its own best head, that has {figures}.", candidates=(*beaten, candidate))
    return Selected(fresh, validation, fit)


def _not_tried(context: Context, plain: Selected, why: str) -> Selected:
    context.messages.note(f"--batchnorm: {why}. Only the head was calibrated.")
    return plain


def _after_new_statistics(fit: Fit, fresh: Predictor) -> Fit:
    stages = (Stage(NAME, fresh.backend.head), *(replace(each, name=f"{NAME} + {each.name}") for each in fit.stages))
    # Those two modes promise that no decision changes.
    return replace(
        fit, stages=stages, chosen=stages[-1].name, mode=MODE if fit.mode in ("none", TEMPERATURE) else fit.mode
    )
