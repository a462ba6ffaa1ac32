"""A second source of features, such as fresh BatchNorm statistics give, as one more candidate."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ic_tool.core import ranks
from ic_tool.data.rows import Rows
from ic_tool.fit.calibrate_head import calibrate_head
from ic_tool.fit.methods import TEMPERATURE
from ic_tool.fit.options import FitOptions
from ic_tool.fit.result import Candidate, Fit
from ic_tool.fit.selection import LEAST_GAIN
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor


class Selected(NamedTuple):
    predictor: Predictor
    fit: Fit


@dataclass(frozen=True)
class OtherFeatures:
    name: str  # of its stage; in lower case, its mode
    predictor: Predictor
    fitted_on: str
    description: str  # of what was done


def better_of(
    context: Context, plain: Selected, other: OtherFeatures, validation: Rows, train: Rows | None, options: FitOptions
) -> Selected:
    """By the validation rows. `train` are the rows that the head was refitted on."""
    fresh = other.predictor
    fit = calibrate_head(
        fresh.labelling,
        fresh.backend.head,
        None if train is None else fresh.matcher.capture(train, f"Training rows, {other.name}", sharded=True),
        fresh.features(validation, f"Validation rows, {other.name}"),
        options,
        scale_only=fresh.backend.limit is not None,
        progress=context.progress,
        in_units_of=(plain.predictor.backend.head, plain.predictor.features(validation, "Validation rows")),
    )
    fit = ranks.agree(fit).after(other.name, fresh.backend.head, other.name.lower())
    fit = replace(fit, mode=other.name.lower()) if fit.mode == TEMPERATURE else fit  # which promises the same decisions
    new, old = fit.held_out, plain.fit.held_out
    assert new is not None and old is not None  # noqa: PT018
    won = new.loss < old.loss - LEAST_GAIN * old.nat
    verdict = "chosen" if won else "too small a gain to trust" if new.loss < old.loss else "higher loss"
    candidate = Candidate(fit.chosen, other.fitted_on, new.loss, fit.penalty, verdict)
    figures = f"a held-out loss of {new.loss:.4g}, against {old.loss:.4g} with the old ones"
    if not won:
        context.messages.note(f"{other.description}, and not kept: they gave {figures}.")
        return plain._replace(fit=replace(plain.fit, candidates=(*plain.fit.candidates, candidate)))

    context.messages.note(f"{other.description}, and are written beside the head.")
    beaten = (
        replace(each, verdict="higher loss") if each.verdict in ("chosen", "as asked") else each
        for each in plain.fit.candidates
    )
    reason = f"{other.description}. With its own best head, that has {figures}."
    return Selected(fresh, replace(fit, reason=reason, candidates=(*beaten, candidate)))
