"""The classes' shares in production, as given or as estimated from its inputs."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ic_tool.backends.backend import naming_source
from ic_tool.core import ranks
from ic_tool.core.head import Head
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.fit.methods import TEMPERATURE
from ic_tool.fit.prior import balance, estimate_shares, share_intervals, weighted_to
from ic_tool.fit.result import Fit
from ic_tool.metrics.values import Prior
from ic_tool.pipeline.checks.label_shift import check_label_shift
from ic_tool.pipeline.checks.prior import check_classes
from ic_tool.pipeline.conformal import real_groups
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.variants import Member, Variant, one_by_one
from ic_tool.tasks.table import task_of

MOVED = "The bias was then moved to the class shares of production."
_MOST_LOGITS = 2**24  # of the rows with no label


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
        (first.features(each, "Rows"), replace(task.by_class(own), groups=real_groups(each, own)))
        for each in (rows, source)
        for own in [first.predict(each, "Rows", heads[0])]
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
