"""IC-O: the head's weight and bias."""

from torch import Tensor

from ic_tool.core.head import Head
from ic_tool.fit.fit_data import FitData
from ic_tool.fit.methods.problem import Problem
from ic_tool.fit.solvers.parameterisations import Full, Layer


def problem(start: Head, rows: FitData, left_out: Tensor | None) -> Problem:
    return Problem(Full(Layer.of(start), rows.standard), rows.table, start)


def inputs_of_an_output(head: Head) -> int:
    return head.width
