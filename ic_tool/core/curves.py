"""Figures that change along an axis: epochs, passes or ensemble size."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Curve:
    name: str  # "IC-O", "validation", "model.pt"
    axis: str  # "epoch", "passes" or "members"
    steps: tuple[int, ...]
    metrics: Mapping[str, tuple[float, ...]]  # a value at each step
