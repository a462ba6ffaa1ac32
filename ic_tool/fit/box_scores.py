"""The scales and offsets that minimise the log loss of a detector's detections, and what they gain on other images."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.boxes import Scoring
from ic_tool.core.features import Features
from ic_tool.metrics.positive_class import log_odds

_FOLDS = 5
_PULL = 0.5  # nats for a parameter of 1: it settles those that the detections leave open
_FLOOR_PULL = 1000.0  # nats for a detection that is 1 below the floor, in log-odds
_HIGHEST_PULL = 10.0  # nats for one that the highest detections lose
_BOUNDS = ((-3.0, 3.0), (-30.0, 30.0))


@dataclass(frozen=True, eq=False)
class ScoreProblem:
    scoring: Scoring
    features: Tensor  # (detections, width), float64
    hits: Tensor  # (detections,)
    groups: Tensor  # (detections,)

    @staticmethod
    def of(scoring: Scoring, captured: Features) -> "ScoreProblem":
        assert captured.labels is not None
        assert captured.groups is not None
        features = torch.cat([chunk.features for chunk in captured]).double()
        return ScoreProblem(scoring, features, captured.labels[:, 0], captured.groups)

    @property
    def unchanged(self) -> Tensor:
        return torch.zeros(self.scoring.parameters, dtype=torch.float64)

    def margins(self, parameters: Tensor) -> Tensor:
        return self.scoring.margins(self.features, parameters)

    def nats(self, parameters: Tensor) -> float:
        return float(self._loss(parameters))

    def solve(self, floor: float, start: Tensor | None = None) -> Tensor:
        """No detection is pushed below the `floor`, where the model's own code would drop it.

        The many near that floor would then flatten the map at the cost of the few that people act on. So the loss of
        the highest, as many as there are matches, may not rise either.
        """
        highest = self._take(self.margins(self.unchanged).topk(int(self.hits.sum())).indices) if floor else self
        allowed = highest.nats(self.unchanged) if floor else 0.0

        def objective(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            with torch.enable_grad():
                margins = self.margins(parameters := torch.tensor(values, requires_grad=True))
                loss = F.binary_cross_entropy_with_logits(margins, self.hits, reduction="sum")
                loss = loss + _PULL * parameters.square().sum()
                if floor:
                    loss = loss + _FLOOR_PULL * (log_odds(floor) - margins).relu().square().sum()
                    loss = loss + _HIGHEST_PULL * (highest._loss(parameters) - allowed).relu().square()
                (gradient,) = torch.autograd.grad(loss := loss / len(self.hits), parameters)
            return float(loss.detach()), gradient.numpy()

        from scipy.optimize import minimize  # slow to import, and most runs do without

        first, bounds = self.unchanged if start is None else start, _BOUNDS * (self.scoring.parameters // 2)
        options = {"ftol": 1e-11, "gtol": 1e-7}
        return torch.from_numpy(
            minimize(objective, first.numpy(), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        )

    def held_out_nats(self, floor: float, start: Tensor) -> float:
        """Each fold of the images is judged by a fit on the others. Infinite with one image."""
        numbers = self.groups.unique(return_inverse=True)[1]
        if not numbers.any():
            return np.inf
        folds = (numbers % _FOLDS == fold for fold in range(min(_FOLDS, int(numbers.max()) + 1)))
        return sum(self._take(own).nats(self._take(~own).solve(floor, start)) for own in folds)

    def _loss(self, parameters: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.margins(parameters), self.hits, reduction="sum")

    def _take(self, rows: Tensor) -> "ScoreProblem":
        return ScoreProblem(self.scoring, self.features[rows], self.hits[rows], self.groups[rows])
