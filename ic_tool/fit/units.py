"""Fitting in units of a typical error, for losses under which a penalty would otherwise depend on the target's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import Tensor

from ic_tool.core.features import Chunk, Features
from ic_tool.core.head import Head
from ic_tool.fit.result import Fit


def head_times(head: Head, factors: Tensor) -> Head:
    """One factor for each output."""
    return Head(head.weight * factors[:, None], None if head.bias is None else head.bias * factors)


def targets_over(features: Features | None, units: Tensor) -> Features | None:
    def load(original: Callable[[], Chunk]) -> Chunk:
        return replace(chunk := original(), targets=chunk.targets / units)

    return features and replace(features, loaders=tuple(partial(load, each) for each in features.loaders))


def fit_times(fit: Fit, units: Tensor) -> Fit:
    stages = tuple(replace(stage, head=head_times(stage.head, units)) for stage in fit.stages)
    return replace(fit, stages=stages, epochs=tuple(head_times(head, units) for head in fit.epochs))
