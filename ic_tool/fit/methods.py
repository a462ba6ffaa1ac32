"""The refits that a mode names: which parameters move, on which inputs, and how the result becomes a head."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.core.choices import Mode
from ic_tool.core.head import Head
from ic_tool.fit.blocks import FeatureBlocks
from ic_tool.fit.fit_data import FitData
from ic_tool.fit.losses import Softmax
from ic_tool.fit.solvers.parameterisations import Full, Layer, Parameterisation, PerFeature, PerOutput
from ic_tool.fit.solvers.standardisation import Standardisation

NAMES = {
    Mode.OUTPUT: "IC-O",
    Mode.AFFINE: "IC-A",
    Mode.LINEAR: "linear",
    Mode.VECTOR: "vector",
    Mode.MATRIX: "matrix",
}


@dataclass(frozen=True, eq=False)
class Method:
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
        return Head(self.start.weight + weight, None if self.start.bias is None else self.start.bias + bias)


def method_for(mode: Mode, start: Head, rows: FitData, left_out: Tensor | None = None) -> Method:
    if mode is Mode.OUTPUT:
        return Method(Full(Layer.of(start), rows.standard), rows.table, start)
    if mode is Mode.AFFINE:
        # A feature that serves only a class with no rows looks like noise, and shrinking it would erase the class.
        return Method(PerFeature(Layer.of(start), rows.standard, left_out), rows.table, start)
    projection = _centred(start) if isinstance(rows.loss, Softmax) else start
    table = rows.table.through(projection).held(rows.memory)
    standard = Standardisation.of(table, start.bias is not None)
    ones = torch.ones(start.outputs, dtype=torch.float64)
    if mode is Mode.MATRIX:
        return Method(Full(Layer(ones.diag(), 0 * ones), standard, _structure(standard)), table, start, projection)
    return Method(PerOutput(Layer(ones, 0 * ones), standard), table, start, projection)


def _centred(head: Head) -> Head:
    """A softmax ignores what its logits have in common, so a map of them should too."""
    return Head(head.weight - head.weight.mean(0), None if head.bias is None else head.bias - head.bias.mean())


def _structure(standard: Standardisation) -> Tensor:
    """Each kind of parameter is held back in proportion to its number (Berta et al., arXiv 2511.03685)."""
    stiffness = torch.ones(standard.width, standard.columns, dtype=torch.float64)
    stiffness.diagonal().div_(max(standard.width - 1, 1))
    stiffness[:, standard.width :] /= max(standard.width - 1, 1)
    return stiffness
