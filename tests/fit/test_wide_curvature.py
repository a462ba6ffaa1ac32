"""The preconditioner of wide heads: exact where its model is, and never uphill."""

import pytest
import torch
from sklearn.linear_model import LogisticRegression

from ic_tool.core.choices import Task
from ic_tool.core.head import Head
from ic_tool.fit.solvers.objective import Objective
from ic_tool.fit.solvers.solver import Solution, minimise
from ic_tool.fit.solvers.wide_curvature import _eigen
from tests.fit.simulated import objective_for, simulate, torch_loss


def counted_passes(monkeypatch):
    passes, evaluate = [], Objective.evaluate
    monkeypatch.setattr(Objective, "evaluate", lambda *arguments: passes.append(1) or evaluate(*arguments))
    return passes


def inverse_at(objective, point):
    return objective.curvature(point, exact=False).inverse(objective.ridge)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("penalty", [0.0, 0.3])
def test_one_step_solves_a_regression(bias, penalty):
    objective = objective_for(Task.REGRESSION, *simulate(Task.REGRESSION, 200, width=7, bias=bias), penalty)[0]
    start = objective.evaluate(objective.form.origin())
    reached = objective.evaluate(-inverse_at(objective, start)(start.gradient))
    assert reached.gradient.norm() < 1e-9 * start.gradient.norm()


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("mode", ["O", "matrix"])
@pytest.mark.parametrize("task", [Task.MULTICLASS, Task.MULTILABEL])
def test_it_is_symmetric_and_positive(task, mode, bias):
    objective = objective_for(task, *simulate(task, 80, width=6, bias=bias), 0.01, mode)[0]
    inverse = inverse_at(objective, objective.evaluate(torch.randn_like(objective.form.origin())))
    matrix = torch.stack([inverse(unit) for unit in torch.eye(len(objective.form.stiffness)).double()])
    torch.testing.assert_close(matrix, matrix.T)
    assert torch.linalg.eigvalsh(matrix).min() > 0


def test_sparse_features_that_mark_classes_take_few_passes(monkeypatch):
    y = torch.randint(30, (9000,))
    x = (torch.randn(30, 80)[y] + 2 * torch.randn(9000, 80) - torch.linspace(0, 8, 80)).relu()
    x = x[:, x.std(0) > 0]
    x = (x - x.mean(0)) / x.std(0, correction=0)
    objective = objective_for(Task.MULTICLASS, Head(torch.zeros(30, x.shape[1]).double(), None), x, y, 1e-3)[0]
    passes = counted_passes(monkeypatch)
    solution = minimise(objective, Solution(objective.form.origin()))
    assert len(passes) <= 30

    peer = LogisticRegression(C=1 / 9, fit_intercept=False, tol=1e-7, max_iter=1000).fit(x.double(), y)
    weight = torch.tensor(peer.coef_)
    best = torch_loss(Task.MULTICLASS, Head(weight, None), x, y) + 5e-4 * float(weight.square().sum())
    assert objective.evaluate(solution.parameters).value == pytest.approx(best, rel=1e-5)


def test_a_factor_that_fails_in_single_precision_is_decomposed_in_double(monkeypatch):
    eigh = torch.linalg.eigh

    def only_in_double(matrix):
        if matrix.dtype != torch.float64:
            raise torch.linalg.LinAlgError("failed to converge")
        return eigh(matrix)

    monkeypatch.setattr(torch.linalg, "eigh", only_in_double)
    factor = torch.tensor([[2.0, 1.0, 0.0], [1.0, 2.0, 0.0], [0.0, 0.0, 0.0]])
    values, vectors = _eigen(factor)
    torch.testing.assert_close(vectors * values @ vectors.T, factor)


def test_collinear_features_cost_no_passes_and_no_drift(monkeypatch):
    x, weight = torch.randn(9000, 16) @ torch.randn(16, 256) / 4, torch.randn(10, 256).double() / 8
    y = torch.multinomial((x.double() @ weight.T).softmax(1), 1)[:, 0]
    objective = objective_for(Task.MULTICLASS, Head(1.2 * weight, torch.zeros(10).double()), x, y, 0.0)[0]
    passes = counted_passes(monkeypatch)
    solution = minimise(objective, Solution(objective.form.origin()))
    assert len(passes) <= 15
    assert solution.parameters.abs().max() < 0.3
