"""Whether unlabelled rows differ from labelled ones in the classes' shares alone, as an estimated prior assumes.

If so, the labelled rows, weighted to the estimate, are spread like the others along any direction. Three are tried.
"""

import torch
from torch import Tensor

from ic_tool.core.features import Features
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.drift import LEAST_DISTANCE, distance_between
from ic_tool.pipeline.context import Context
from ic_tool.tasks.table import task_of

_MOST_ROWS = 5000
_SURE = 2.1  # Kolmogorov's statistic, exceeded by chance about once in 1,000 over the three


def check_label_shift(
    context: Context, labelled: tuple[Features, Predictions], unlabeled: tuple[Features, Predictions]
) -> None:
    """The labelled predictions are weighted to the estimated shares."""
    views = feature_distances(labelled, unlabeled)
    if distances := [
        each for each, rows in views if each > max(_SURE * sum(1 / own for own in rows) ** 0.5, LEAST_DISTANCE)
    ]:
        assert context.dataset.unlabeled is not None
        context.messages.doubt(
            Doubt.DRIFT,
            f"{context.dataset.unlabeled.name}: its inputs differ from the labelled rows by more than other class "
            f"shares can explain (Kolmogorov-Smirnov distance {max(distances):.2f}), so the estimated shares may be "
            "far off, whatever their interval. Label some of these rows, and calibrate on those.",
        )


def feature_distances(
    labelled: tuple[Features, Predictions], unlabeled: tuple[Features, Predictions]
) -> list[tuple[float, list[float]]]:
    """Along each direction: the distance, and how many independent rows each side has."""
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
    return [
        (
            distance_between(
                *(each[rows].float().numpy() for each in values), *(each[rows].numpy() for each in weights)
            ),
            [each.take(rows).independent_rows for each in (first_rows, second_rows)],
        )
        for values, rows in views
    ]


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
    if not (task := task_of(predictions)).one_class_a_row:
        return predictions.outputs.mean(1)
    return task.by_class(predictions).outputs.topk(2).values.diff(dim=1)[:, 0]
