"""Whether the labelled rows can bear a prior, and whether production's shares have moved since."""

from statistics import NormalDist

from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.intervals import Z
from ic_tool.metrics.values import Prior
from ic_tool.pipeline.context import Context
from ic_tool.tasks.definition import quoted_among

_NOTABLE_MOVE = 0.2  # of a share
_FEW_OF_A_CLASS = 10
_NOTABLE_SHARE = 0.01


def check_classes(context: Context, labelling: Labelling, rows: Predictions) -> None:
    """A prior needs every class among the rows that it rests on."""
    if context.prior is None:
        return
    targets, name = rows.targets, context.dataset.name
    if targets.is_floating_point() and targets.frac().any():
        raise InputError(f"A prior needs one class a row, and {name} has soft labels. Give each row its class.")
    counts = targets.flatten().long().bincount(rows.counts, len(labelling.names))
    if not counts.all():
        raise InputError(
            f"The {rows.decisions:,} labelled rows of {name} that the prior rests on have no row of class "
            f"{quoted_among(labelling.names, counts == 0)}, so nothing shows how the model does on it. Add some."
        )
    if (few := counts < _FEW_OF_A_CLASS).any() and float(few.double().mean()) > _NOTABLE_SHARE:
        context.messages.doubt(
            Doubt.ROWS,
            f"The prior rests on under {_FEW_OF_A_CLASS} labelled rows of class {quoted_among(labelling.names, few)}, "
            "so what it does to that class is unsure. Add rows of it.",
        )


def check_drift(context: Context, name: str, recorded: object, estimate: Prior) -> None:
    """Against the shares that a model was calibrated for."""
    if not isinstance(recorded, tuple) or not estimate.intervals or len(recorded) != len(estimate.shares):
        return
    moves = []
    for place, (old, new, (low, high)) in enumerate(zip(recorded, estimate.shares, estimate.intervals, strict=True)):
        reach = NormalDist().inv_cdf(1 - 0.005 / (len(recorded) - 1)) / Z * (high - new if old > new else new - low)
        if abs(new - old) > max(reach, _NOTABLE_MOVE * min(old, 1 - old)) and (place or len(recorded) > 2):
            moves.append(f'"{estimate.classes[place]}" from {old:.2%} to {new:.2%}')
    if moves:
        context.messages.doubt(
            Doubt.DRIFT,
            f"{name}: the classes' shares have moved since it was calibrated: {listing(moves, 4)}.",
            "unlabeled",
        )
