"""IC-A: a scale and an offset for each feature."""

from torch import Tensor

from ic_tool.core.head import Head
from ic_tool.fit.fit_data import FitData
from ic_tool.fit.methods.problem import Problem
from ic_tool.fit.solvers.parameterisations import Layer, PerFeature


def problem(start: Head, rows: FitData, left_out: Tensor | None) -> Problem:
    # A feature that serves only a class with no rows looks like noise, and shrinking it would erase the class.
    return Problem(PerFeature(Layer.of(start), rows.standard, left_out), rows.table, start)


def repeats_another(head: Head) -> bool:
    return head.outputs == 1  # IC-O


def inputs_of_an_output(head: Head) -> int:
    return head.width
