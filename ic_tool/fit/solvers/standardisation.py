"""The centre and spread of each input, which give the penalty the same meaning for every model."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ic_tool.fit.blocks import FeatureBlocks

_CONSTANT = 1e-6  # a spread below this share of the mean is rounding
_FEW_ROWS = 20


@dataclass(frozen=True, eq=False)
class Standardisation:
    """z = (x - centre) * gain, then a one if the head has a bias. Without a bias nothing can be centred."""

    centre: Tensor  # (width,) float64
    gain: Tensor  # (width,) float64; zero for a constant input, whose weights then stay as they are
    intercept: bool

    @staticmethod
    def of(table: FeatureBlocks, intercept: bool) -> "Standardisation":
        sums = torch.zeros(3, table.width, dtype=torch.float64)
        for block in table:
            inputs = block.inputs.to(torch.float64, copy=True)
            total = partial(torch.sum, dim=0) if block.weights is None else block.weights.double().matmul
            sums += torch.stack([total(inputs), total(inputs.square_()), inputs.sign_().sum(0)])
        sums = table.total(sums)
        centre = sums[0] / table.rows if intercept else torch.zeros_like(sums[0])
        spread = (sums[1] / table.rows - centre.square()).clamp(min=0).sqrt()
        varies = spread > _CONSTANT * centre.abs()
        if varies.any():
            # A unit that seldom fires may fire far harder on new rows: its small spread must not license large weights.
            seldom = sums[2] < min(_FEW_ROWS, table.rows / 10)
            spread = torch.where(seldom, spread.clamp(min=spread[varies].median()), spread)
        return Standardisation(centre, torch.where(varies, 1 / spread, 0.0), intercept)

    @property
    def width(self) -> int:
        return len(self.gain)

    @property
    def columns(self) -> int:
        return self.width + self.intercept

    def apply(self, inputs: Tensor) -> Tensor:
        """(rows, width) to (rows, columns)."""
        return torch.nn.functional.pad(self.without_ones(inputs), (0, int(self.intercept)), value=1.0)

    def without_ones(self, inputs: Tensor) -> Tensor:
        return (inputs - self.centre.to(inputs.dtype)).mul_(self.gain.to(inputs.dtype))
