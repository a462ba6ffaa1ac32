"""A scale and an offset for each output: vector scaling, and a regression's linear correction."""

from torch import Tensor

from ic_tool.core.head import Head
from ic_tool.fit.fit_data import FitData
from ic_tool.fit.methods.problem import Problem, on_logits
from ic_tool.fit.solvers.parameterisations import Layer, PerOutput


def problem(start: Head, rows: FitData, left_out: Tensor | None) -> Problem:
    projection, table, standard, ones = on_logits(start, rows)
    return Problem(PerOutput(Layer(ones, 0 * ones), standard), table, start, projection)


def inputs_of_an_output(head: Head) -> int:
    return 1
