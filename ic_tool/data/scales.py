"""Means and deviations, which only the spec or the training split may supply."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.data.spec import Scale


def measure_scale(place: str, values: NDArray[np.float64]) -> Scale:
    """As scikit-learn's StandardScaler: the population's deviation, and 1 for a constant column."""
    with np.errstate(all="ignore"):
        mean, std = values.mean(axis=0), values.std(axis=0)
    if not np.isfinite(std).all():
        raise InputError(f"{place}: the training rows hold numbers too large to standardize. Fix or remove them.")
    return Scale(mean=mean.tolist(), std=np.where((np.ptp(values, axis=0) > 0) & (std > 0), std, 1.0).tolist())


def without_training(place: str, what: str, example: str, how: str = "as in training") -> InputError:
    return InputError(
        f"{place}: {what} must be what the model was trained with, so the rows being scored cannot supply that. In the "
        f'spec, name the table that it was trained on as "train", or write under "table", {how}: `{example}`'
    )


def target_scale(
    place: str, setting: bool | Scale, outputs: int, training_targets: Callable[[], NDArray[np.float64]] | None
) -> Scale:
    """One mean and std for each output."""
    if not isinstance(setting, Scale):
        if training_targets is None:
            raise without_training(place, "the target's mean and std", "target_scale: {mean: M, std: S}")
        return measure_scale(place, training_targets())
    if len(setting.mean) not in (1, outputs):
        raise InputError(
            f'{place}: "target_scale" has {len(setting.mean)} values. Give one, or one for each of {outputs} outputs.'
        )
    repeats = outputs // len(setting.mean)
    return Scale(mean=setting.mean * repeats, std=setting.std * repeats)
