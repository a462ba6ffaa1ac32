"""A mean over rows with its standard error, which counts their groups and weights."""

import math
from typing import NamedTuple

from torch import Tensor

from ic_tool.core.predictions import Units
from ic_tool.metrics.evidence import standard_error


class Mean(NamedTuple):
    value: float
    error: float

    def exceeds(self, bound: float, errors: float) -> bool:
        """Whether it is above the bound, and so many standard errors above 0."""
        return self.value > bound and self.value > errors * self.error

    def __neg__(self) -> "Mean":
        return Mean(-self.value, self.error)


def mean_of(rows: Units, values: Tensor) -> Mean:
    if not values.isfinite().all():
        return Mean(float(values.mean()), 0.0 if not values.isnan().any() else math.inf)
    return Mean(rows.mean(values.numpy()), standard_error(rows, values.numpy()))
