"""Signs that a regression's target is not in the units that the model predicts."""

import math

import numpy as np

from ic_tool.metrics.outcomes import Floats
from ic_tool.tasks.definition import FEWEST_ROWS


def other_units(name: str, predicted: Floats, actual: Floats) -> str | None:
    if len(actual) < 2 or not predicted.std() or not actual.std():
        return None
    if (
        actual.min() >= 0
        and actual.max() <= 1
        and (np.abs(predicted - 0.5) > 1).mean() > 0.2
        and correlation_of(predicted, actual) > 0.5
    ):
        return (
            f'The target "{name}" lies between 0 and 1, but the model\'s output runs from {predicted.min():.3g} to '
            f"{predicted.max():.3g}. If that is a logit and these are soft labels, pass --task binary or --task "
            'multilabel; if the model predicts a scaled target, set "target_scale" in the spec.'
        )
    if actual.min() >= 0 and len(actual) >= FEWEST_ROWS:
        logs = np.log(actual) if actual.min() > 0 else np.log1p(actual)
        if np.square(logs - predicted).mean() < min(logs.var(), np.square(actual - predicted).mean() / 2):
            return (
                f'The model\'s output follows the logarithm of the target "{name}", and not the target itself. Write '
                f'`target_transform: {"log" if actual.min() > 0 else "log1p"}` under "table" in a spec.'
            )
    size = math.sqrt(np.square(actual).mean() / np.square(predicted).mean())
    stretch = float(actual.std() / predicted.std())
    shift = abs(float(actual.mean() - predicted.mean())) / max(actual.std(), predicted.std())
    # The better the outputs follow the targets, the less of a gap an untrained network could explain.
    correlation = correlation_of(predicted, actual)
    if correlation * math.sqrt(len(actual)) < 4:
        correlation = 0.0
    if not (
        not 1 / 100 < size < 1000
        or (correlation > 0.4 and not 1 / 30 < size < 100)
        or (correlation > 0.6 and shift > 3)
        or (correlation > 0.8 and not 1 / 8 < stretch < 8)
    ):
        return None
    return (
        f'The target "{name}" and the model\'s output are in different units: the target has mean {actual.mean():.6g} '
        f"and standard deviation {actual.std():.6g}, the output {predicted.mean():.3g} and {predicted.std():.3g}. "
        'If the model predicts a scaled target, set "target_scale" in the spec to the mean and std used in training; '
        "if not, check how the features are standardised."
    )


def correlation_of(predicted: Floats, actual: Floats) -> float:
    spread = float(predicted.std() * actual.std())
    return float(((predicted - predicted.mean()) * (actual - actual.mean())).mean()) / spread if spread else 0.0
