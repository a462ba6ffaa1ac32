"""Matrix scaling. Each kind of parameter is held back in proportion to its number (Berta et al., arXiv 2511.03685)."""

from torch import Tensor

from ic_tool.core.head import Head
from ic_tool.fit.fit_data import FitData
from ic_tool.fit.methods.problem import Problem, on_logits
from ic_tool.fit.solvers.parameterisations import Full, Layer


def problem(start: Head, rows: FitData, left_out: Tensor | None) -> Problem:
    projection, table, standard, ones = on_logits(start, rows)
    stiffness = ones.new_ones(standard.width, standard.columns)
    stiffness.diagonal().div_(max(standard.width - 1, 1))
    stiffness[:, standard.width :] /= max(standard.width - 1, 1)
    return Problem(Full(Layer(ones.diag(), 0 * ones), standard, stiffness), table, start, projection)


def repeats_another(head: Head) -> bool:
    return not 1 < head.outputs <= head.width  # a vector, or IC-O


def inputs_of_an_output(head: Head) -> int:
    return head.outputs
