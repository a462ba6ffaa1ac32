"""Labels at each pixel or step that are no classes: quantities, such as depths, and soft labels."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Labelling
from ic_tool.tasks.labels import spell, sum_to_one


def are_values(values: NDArray[Any], labelling: Labelling) -> bool:
    is_soft = labelling.is_stated and values.dtype.kind == "f" and bool(((values > 0) & (values < 1)).any())
    return is_soft or labelling.task is Task.REGRESSION


def position_values(place: str, values: NDArray[Any], labelling: Labelling) -> Tensor:
    """From (channels, *positions), to one channel for each output, with NaN where there is no label."""
    is_regression, outputs = (
        labelling.task is Task.REGRESSION,
        1 if labelling.task is Task.BINARY else len(labelling.names),
    )
    values = values.astype(np.float64)
    values[np.isin(values, labelling.ignored[is_regression:])] = np.nan  # among quantities, -100 is one too
    if len(values) != (1 if labelling.loss.name in ("quantile", "gaussian") else outputs):
        raise InputError(
            f"{place}: has {len(values)} labels at each position, for {outputs} outputs. Give one for each."
        )
    if labelling.task is not Task.MULTILABEL:
        values[:, np.isnan(values).any(axis=0)] = np.nan
    if is_regression:
        with np.errstate(all="ignore"):
            found = getattr(np, labelling.target_transform)(values) if labelling.target_transform else values
        if (wrong := ~np.isfinite(found) & ~np.isnan(values)).any():
            value = spell(values[wrong][0])
            raise InputError(
                f"{place}: has the target {value}, which gives no finite error. If it marks positions with no label, "
                f"{f'pass --ignore {value}' if value.lstrip('-').isdecimal() else 'write NaN there'}."
            )
        return torch.from_numpy(found).expand(outputs, *found.shape[1:])
    known = values[:, ~np.isnan(values).all(axis=0)]
    if (known < 0).any() or (known > 1).any() or (labelling.task is Task.MULTICLASS and not sum_to_one(known.T).all()):
        raise InputError(
            f"{place}: its soft labels are no probabilities. Give values from 0 to 1, which for rival classes sum to 1."
        )
    return torch.from_numpy(values / values.sum(axis=0) if labelling.task is Task.MULTICLASS else values)
