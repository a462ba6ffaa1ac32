"""The best straight line through a sigmoid's logits: label ~ sigmoid(slope * logit + offset)."""

import numpy as np
from scipy.special import expit

from ic_tool.metrics.outcomes import Floats

_RIDGE = 1e-6  # in rows: it only keeps the line finite where the labels are separable
_MOST_STEPS = 50
_TOLERANCE = 1e-10  # of a row's loss


def best_line(logits: Floats, labels: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each argument is (columns, rows), and each column gets its own slope and offset, by Newton's method."""

    def loss(line: Floats) -> Floats:
        moved = line[:, :1] * logits + line[:, 1:]
        losses = np.logaddexp(0, moved) - labels * moved
        return np.asarray((weights * losses).sum(1) + _RIDGE / 2 * np.square(line).sum(1))

    # Where the sigmoids are saturated, the curvature says nothing of the way down.
    line = np.stack([1 / np.maximum(np.abs(logits).mean(1) / 3, 1), np.zeros(len(logits))], axis=1)
    current = loss(line)
    for _ in range(_MOST_STEPS):
        pulls, curvature = derivatives(line, logits, labels, weights)
        gradient = (pulls * weights).sum(2).T + _RIDGE * line
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        if ((step * gradient).sum(1) < _TOLERANCE * logits.shape[1]).all():
            line = line - step
            break
        for _ in range(30):
            if not (rises := (tried := loss(line - step)) > current + _TOLERANCE).any():
                break
            step[rises] /= 4
        line, current = line - step, tried
    return line[:, 0], line[:, 1]


def derivatives(line: Floats, logits: Floats, labels: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """In the slope and the offset: each row's gradient, (2, columns, rows), and the Hessian, (columns, 2, 2)."""
    probability = expit(line[:, :1] * logits + line[:, 1:])
    bend, residual = weights * probability * (1 - probability), probability - labels
    both = (leaning := bend * logits).sum(1)
    curvature = np.stack([(leaning * logits).sum(1), both, both, bend.sum(1)], axis=1).reshape(-1, 2, 2)
    return np.stack([residual * logits, residual]), curvature * (1 + 1e-9 * np.eye(2)) + _RIDGE * np.eye(2)
