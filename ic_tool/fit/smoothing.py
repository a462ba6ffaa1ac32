"""How far probabilities with exact zeros, such as a forest's votes, are pulled toward an even guess."""

import math
from collections.abc import Callable

from ic_tool.core.predictions import Predictions
from ic_tool.tasks.table import task_of

_LEAST, _MOST = 1e-9, 0.5


def fit_smoothing(smoothed: Callable[[float], Predictions]) -> float:
    """The share with the lowest loss, once the logits have their best scale and offsets.

    One more row is taken to give its label no chance, as in Laplace's rule: these rows may happen to have none.
    """

    from scipy.optimize import minimize_scalar  # slow to import, and many runs do without

    def loss(log_share: float) -> float:
        rows = smoothed(math.exp(log_share)).thinned()
        own = rows.mean(task_of(rows).rescaled_losses(rows).numpy())
        return own - log_share * task_of(rows).loss.nat(own, rows.outputs.shape[1]) / len(rows)

    best = minimize_scalar(loss, bounds=(math.log(_LEAST), math.log(_MOST)), options={"xatol": 0.05})
    return float(f"{math.exp(best.x):.2g}")
