"""Whether unlabelled rows differ from labelled ones in the classes' shares alone, as an estimated prior assumes.

If so, the labelled rows, weighted to the estimate, are spread like the others along any direction. Three are tried.
"""

import numpy as np
import torch
from torch import Tensor

from ic_tool.core.features import Features
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.outcomes import Floats
from ic_tool.pipeline.context import Context
from ic_tool.tasks.table import task_of

_MOST_ROWS = 5000
_SURE = 2.1  # Kolmogorov's statistic, exceeded by chance about once in 1,000 over the three
_LEAST_DISTANCE = 0.05  # between the two distributions: with many rows, a smaller one is sure but harmless


def check_label_shift(
    context: Context, labelled: tuple[Features, Predictions], unlabeled: tuple[Features, Predictions]
) -> None:
    """The labelled predictions are weighted to the estimated shares."""
    (first, first_rows), (second, second_rows) = _sampled(*labelled), _sampled(*unlabeled)
    weights = [
        torch.ones(len(each)).double() if each.weights is None else each.weights for each in (first_rows, second_rows)
    ]
    spread = torch.cat([first, second]).std(0)
    standard = [
        (each - weights[0] @ first / weights[0].sum()) / spread.where(spread > 0, 1.0) for each in (first, second)
    ]

    # The direction is found on one half of the rows, and judged on the other.
    old, new = (own[::2] @ each[::2] / own[::2].sum() for own, each in zip(weights, standard, strict=True))
    views = [
        ([_confidence(each) for each in (first_rows, second_rows)], slice(None)),
        ([each.square().sum(1) for each in standard], slice(None)),
        ([each @ (new - old) for each in standard], slice(1, None, 2)),
    ]
    distances = []
    for values, rows in views:
        distance = _distance(*(each[rows].numpy() for each in (*values, *weights)))
        noise = sum(1 / each.take(rows).independent_rows for each in (first_rows, second_rows)) ** 0.5
        distances += [distance] * (distance > max(_SURE * noise, _LEAST_DISTANCE))
    if distances:
        assert context.dataset.unlabeled is not None
        context.messages.doubt(
            Doubt.DRIFT,
            f"{context.dataset.unlabeled.name}: its inputs differ from the labelled rows by more than other class "
            f"shares can explain (Kolmogorov-Smirnov distance {max(distances):.2f}), so the estimated shares may be "
            "far off, whatever their interval. Label some of these rows, and calibrate on those.",
        )


def _sampled(features: Features, predictions: Predictions) -> tuple[Tensor, Predictions]:
    """In a seeded order."""
    chosen = torch.randperm(features.rows, generator=torch.Generator().manual_seed(0))[:_MOST_ROWS]
    slots = torch.full((features.rows,), -1).index_put_((chosen,), torch.arange(len(chosen)))
    values = torch.empty(len(chosen), features.width, dtype=torch.float64)
    for chunk in features:
        places = slots[chunk.row_numbers]
        values[places[places >= 0]] = chunk.features[places >= 0].double()
    return values, predictions.take(chosen)


def _confidence(predictions: Predictions) -> Tensor:
    return task_of(predictions).by_class(predictions).outputs.topk(2).values.diff(dim=1)[:, 0]


def _distance(first: Floats, second: Floats, first_weights: Floats, second_weights: Floats) -> float:
    rank = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    steps = np.concatenate([first_weights / first_weights.sum(), -second_weights / second_weights.sum()])
    return float(np.abs(np.bincount(rank, steps).cumsum()).max())
