"""Smooth ECE (Błasiok and Nakkiran, 2024): no bins, and no bandwidth to choose.

error(σ) is the integral over [0, 1] of |mean of K_σ(t, confidence) · (confidence − correct)|, where K_σ is a Gaussian
reflected at 0 and 1. It falls as σ grows, and the figure is its fixed point, error(σ) = σ.
"""

import numpy as np

from ic_tool.metrics.outcomes import Credit, Floats, weigh

_CELLS = 2048
_TOLERANCE = 1e-8
_SQUARED_FREQUENCIES = (np.pi * np.arange(_CELLS + 1)) ** 2
_GRID_VARIANCE = 1 / (6 * _CELLS**2)  # sharing a row between two grid points has smoothed it by this much already


def smooth_error(confidence: Floats, correct: Credit, weights: Floats | None = None) -> float:
    spectrum = np.fft.rfft(_mirrored_residuals(confidence, weigh(confidence - correct, weights))).real
    low, high = 0.0, 1.0
    while high - low > _TOLERANCE:
        width = (low + high) / 2
        exponent = -0.5 * max(width**2 - _GRID_VARIANCE, 0.0) * _SQUARED_FREQUENCIES
        error = float(np.abs(np.fft.irfft(spectrum * np.exp(np.maximum(exponent, -50)))).sum() / 2)
        if np.isnan(error):
            return error
        # The fixed point of a falling function lies between any argument and its value.
        low, high = max(low, min(width, error)), min(high, max(width, error))
    return low


def _mirrored_residuals(confidence: Floats, gaps: Floats) -> Floats:
    """On a grid over [0, 2). Smoothing that on a circle is smoothing [0, 1] with reflection."""
    position = confidence * _CELLS
    left = np.clip(position.astype(np.int64), 0, _CELLS - 1)
    residual = gaps / len(confidence)
    to_right = residual * (position - left)
    grid = np.zeros(2 * _CELLS)
    grid[:_CELLS] = np.bincount(left, residual - to_right, _CELLS)
    grid[1 : _CELLS + 1] += np.bincount(left, to_right, _CELLS)
    return grid + np.roll(grid[::-1], 1)
