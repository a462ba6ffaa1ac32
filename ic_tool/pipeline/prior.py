"""`--prior`: the classes' shares in production, as given or as estimated from its inputs."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import torch

from ic_tool.backends.backend import naming_source
from ic_tool.core import ranks
from ic_tool.core.deployment import ESTIMATE
from ic_tool.core.errors import InputError, listing
from ic_tool.core.head import Head
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.fit.methods import TEMPERATURE
from ic_tool.fit.prior import balance, estimate_shares, share_intervals, weighted_to
from ic_tool.fit.result import Fit
from ic_tool.metrics.intervals import Z
from ic_tool.metrics.values import Prior
from ic_tool.pipeline.checks.label_shift import check_label_shift
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.variants import Member, Variant, one_by_one
from ic_tool.tasks.definition import FEWEST_ROWS, quoted_among
from ic_tool.tasks.table import task_of

MOVED = "The bias was then moved to the class shares of production."
_NOTABLE_MOVE = 0.2  # of a share
_MOST_LOGITS = 2**24  # of the rows with no label
_FEW_OF_A_CLASS = 10
_NOTABLE_SHARE = 0.01


def check_prior(context: Context, labelling: Labelling, movers: Sequence[Predictor] = ()) -> None:
    """Refuse what can be told before the model runs. The movers need a bias."""
    prior, task = context.prior, task_of(labelling)
    if prior is None:
        return
    if not task.one_class_a_row:
        raise InputError(f"--prior: is for one class a row, and the task is {labelling.task}. Leave it out.")
    if prior != ESTIMATE and len(prior) != len(labelling.names):
        raise InputError(
            f"--prior: has shares for {len(prior):,} classes, but the model has {len(labelling.names):,} "
            f"({listing(labelling.names)}). Give one for each, in that order."
        )
    if prior == ESTIMATE and len(unlabeled := context.dataset.unlabeled_rows()) < FEWEST_ROWS:
        raise InputError(
            f"{unlabeled.sources[0].name}: {len(unlabeled):,} rows are too few to estimate the classes' shares from. "
            f"Give {FEWEST_ROWS} or more."
        )
    for predictor in movers:
        if (why := predictor.backend.limit) or predictor.backend.head.bias is None:
            raise InputError(
                f"{predictor.name}: --prior moves the last layer's bias, and {why or 'it has none'}. Leave --prior "
                "out; `ictool evaluate --prior` still gives the figures for those shares."
            )


def check_classes(context: Context, labelling: Labelling, rows: Predictions) -> None:
    """A prior needs every class among the rows that it rests on."""
    if context.prior is None:
        return
    targets, name = rows.targets, context.dataset.name
    if targets.is_floating_point() and targets.frac().any():
        raise InputError(f"--prior: needs one class a row, and {name} has soft labels. Give each row its class.")
    counts = targets.flatten().long().bincount(rows.counts, len(labelling.names))
    if not counts.all():
        raise InputError(
            f"--prior: the {rows.decisions:,} labelled rows of {name} that it rests on have no row of class "
            f"{quoted_among(labelling.names, counts == 0)}, so nothing shows how the model does on it. Add some."
        )
    if (few := counts < _FEW_OF_A_CLASS).any() and float(few.double().mean()) > _NOTABLE_SHARE:
        context.messages.doubt(
            Doubt.ROWS,
            f"--prior rests on under {_FEW_OF_A_CLASS} labelled rows of class {quoted_among(labelling.names, few)}, "
            "so what it does to that class is unsure. Add rows of it.",
        )


def find_prior(
    context: Context, members: Sequence[Predictor], heads: Sequence[Head], rows: Rows, *, rescale: bool
) -> Prior | None:
    """By the mixture of the members under those heads. `rows` have labels."""
    labelling, task, first = members[0].labelling, task_of(members[0].labelling), members[0]
    if not isinstance(context.prior, str):
        return None if context.prior is None else Prior(labelling.names, context.prior)

    def run(rows: Rows, description: str) -> Predictions:
        if len(members) == 1:
            return first.predict(rows, description, heads[0])
        return one_by_one(context, rows, [Variant("", "stage", [*map(Member, members, heads)])], description)[0]

    source = context.dataset.unlabeled_rows()
    source = sample(source, min(context.limit or len(source), _MOST_LOGITS // len(labelling.names)), context.seed)
    check_classes(context, labelling, held_out := run(rows, "Labelled rows"))
    with naming_source(source.sources[0].name):
        held_out, unlabeled = task.by_class(held_out), task.by_class(run(source, "Unlabelled rows"))
    shares = estimate_shares(balanced := balance(held_out, rescale=rescale), unlabeled)
    intervals = share_intervals(balanced, held_out, unlabeled, shares)
    prior = ranks.agree(Prior(labelling.names, tuple(shares.tolist()), intervals, len(unlabeled)))
    old, new = (
        (first.features(each, "Rows"), task.by_class(first.predict(each, "Rows", heads[0]))) for each in (rows, source)
    )
    check_label_shift(context, (old[0], weighted_to(prior, old[1])), new)
    return prior


def with_prior(context: Context, predictor: Predictor, fit: Fit, rows: Rows) -> tuple[Fit, Prior | None]:
    """A temperature alone is fitted again beside the offsets: by itself, it has also made up for the wrong shares."""
    head, rescale = fit.stages[-1].head if fit.stages else predictor.backend.head, fit.mode == TEMPERATURE
    if not (prior := find_prior(context, [predictor], [head], rows, rescale=rescale)):
        return fit, None
    check_classes(context, predictor.labelling, held_out := predictor.predict(rows, "Labelled rows", head))
    head, factor = moved_to(prior, head, held_out, rescale=rescale)
    return replace(fit.then("prior", head, "vector", MOVED), temperature=fit.temperature / factor), prior


def moved_to(prior: Prior, head: Head, held_out: Predictions, *, rescale: bool) -> tuple[Head, float]:
    """The head for those shares, and the factor that it was scaled by. `held_out` are its own predictions."""
    balanced = balance(task_of(held_out).by_class(held_out), rescale=rescale)
    shift, head = balanced.offsets + torch.tensor(prior.shares, dtype=torch.float64).log(), head.scaled(balanced.factor)
    return head.shifted(shift.diff() if head.outputs == 1 else shift - shift.mean()), balanced.factor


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
            f"{name}: the classes' shares have moved since it was calibrated: {listing(moves, 4)}. "
            "Calibrate the original again, with --prior estimate.",
        )
