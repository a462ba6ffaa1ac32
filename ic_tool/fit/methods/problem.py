"""What a method gives the solver: which parameters move, on which inputs, and how the result becomes a head."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.core.head import Head
from ic_tool.fit.blocks import FeatureBlocks
from ic_tool.fit.fit_data import FitData
from ic_tool.fit.solvers.parameterisations import Layer, Parameterisation
from ic_tool.fit.solvers.standardisation import Standardisation


@dataclass(frozen=True, eq=False)
class Problem:
    form: Parameterisation
    table: FeatureBlocks  # the form's inputs
    start: Head
    projection: Head | None = None  # from features to the form's inputs, where those are logits

    def head(self, parameters: Tensor) -> Head:
        change = self.form.change(parameters)
        weight, bias = change.weight, change.bias
        if self.projection is not None:
            inner = Layer.of(self.projection)
            if weight.dim() == 1:
                weight, bias = weight[:, None] * inner.weight, weight * inner.bias + bias
            else:
                weight, bias = weight @ inner.weight, weight @ inner.bias + bias
        if self.start.bias is None and bias.any():
            raise ValueError("a method has moved the bias of a head that has none")
        return Head(self.start.weight + weight, None if self.start.bias is None else self.start.bias + bias)


def on_logits(start: Head, rows: FitData) -> tuple[Head, FeatureBlocks, Standardisation, Tensor]:
    """For a map of the logits: the head that gives them, their values, their spread, and a one for each."""
    table = rows.logits_under(start, centred=rows.loss.ignores_shift)  # then the map should ignore a shift too
    start = start.centred() if rows.loss.ignores_shift else start
    return start, table, Standardisation.of(table, start.bias is not None), torch.ones(start.outputs).double()
