"""Gradients, Hessians and optima, against numeric derivatives and other libraries."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from ic_tool.core.choices import Task
from ic_tool.core.head import Head
from tests.fit.simulated import fitted, objective_for, simulate, torch_loss
from tests.simulated import ROW_TASKS

PAPERS = {"mode": "O", "l2": 0.0, "temperature": False}


def objective_of(task, mode, bias=True):
    head, x, y = simulate(task, 60, width=5, bias=bias)
    return *objective_for(task, head, x, y, 0.3, mode), x, y


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("mode", ["O", "A", "vector", "matrix"])
@pytest.mark.parametrize("task", ROW_TASKS)
def test_value_is_torchs_loss_of_the_folded_head_and_gradient_is_numeric(task, mode, bias):
    objective, method, x, y = objective_of(task, mode, bias)
    at = torch.randn_like(method.form.origin())

    def value(parameters):
        return torch_loss(task, method.head(parameters), x, y) + 0.15 * float(method.form.stiffness @ parameters**2)

    numeric = [(value(at + step) - value(at - step)) / 2e-6 for step in torch.eye(len(at)).double() * 1e-6]
    point = objective.evaluate(at)
    assert point.value == pytest.approx(value(at), rel=1e-10)
    assert point.gradient.tolist() == pytest.approx(numeric, abs=1e-7)
    assert (method.head(at).bias is not None) == bias


@pytest.mark.parametrize("mode", ["O", "A"])
@pytest.mark.parametrize("task", [Task.MULTICLASS, Task.MULTILABEL])
def test_exact_hessian_is_the_derivative_of_the_gradient(task, mode):
    objective = replace(objective_of(task, mode)[0], penalty=0.0)
    at = torch.randn_like(objective.form.origin())
    steps = torch.eye(len(at)).double() * 1e-6
    numeric = torch.stack([objective.evaluate(at + h).gradient - objective.evaluate(at - h).gradient for h in steps])
    torch.testing.assert_close(objective.curvature(objective.evaluate(at), exact=True).matrix, numeric / 2e-6)


@pytest.mark.parametrize(
    ("task", "rows", "width", "outputs", "tolerance"),
    [
        (Task.BINARY, 500, 6, 1, 1e-8),
        (Task.MULTICLASS, 800, 6, 4, 1e-8),
        (Task.MULTICLASS, 12_000, 24, 10, 1e-5),  # float32, and a sampled Hessian
        (Task.MULTICLASS, 120_000, 6, 4, 1e-4),  # solved on samples first
    ],
)
def test_unpenalised_fit_reaches_scikit_learns_loss(task, rows, width, outputs, tolerance):
    head, x, y = simulate(task, rows, width, outputs)
    peer = LogisticRegression(C=np.inf, tol=1e-8, max_iter=2000).fit(x.double().numpy(), y.ravel().numpy())
    expected = torch_loss(task, Head(torch.tensor(peer.coef_), torch.tensor(peer.intercept_)), x, y)
    fit = fitted(task, head, (x, y), None, **PAPERS)
    assert torch_loss(task, fit.stages[-1].head, x, y) == pytest.approx(expected, rel=tolerance)
    assert not fit.messages


def test_penalised_fit_of_a_large_head_matches_scikit_learns():
    head, x, y = simulate(Task.MULTICLASS, 1500, 110, 20)
    x = (x - x.mean(0)) / x.std(0, correction=0)
    peer = LogisticRegression(C=1 / (0.01 * len(x)), fit_intercept=False, tol=1e-9, max_iter=2000).fit(x.double(), y)
    fit = fitted(Task.MULTICLASS, Head(0 * head.weight, None), (x, y), None, **{**PAPERS, "l2": 0.01})
    torch.testing.assert_close(fit.stages[-1].head.weight, torch.tensor(peer.coef_), atol=3e-3, rtol=0)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_unpenalised_regression_is_least_squares_in_any_unit(unit):
    head, x, y = simulate(Task.REGRESSION, 300)
    x = x * torch.logspace(-3, 4, x.shape[1]) + 50
    solution = np.linalg.lstsq(np.c_[x.double(), np.ones(len(x))], (y * unit).numpy())[0]
    result = fitted(Task.REGRESSION, head, (x, y * unit), None, **PAPERS).stages[-1].head
    expected = torch_loss(Task.REGRESSION, Head(torch.tensor(solution[:-1].T), torch.tensor(solution[-1])), x, y * unit)
    left = 1e-18 * torch_loss(Task.REGRESSION, head, x, y * unit) * x.shape[1]  # by the least penalty, of 1e-9
    assert torch_loss(Task.REGRESSION, result, x, y * unit) == pytest.approx(expected, rel=1e-8, abs=left)


def test_l2_is_half_the_squared_change_of_the_head_on_standardised_features():
    head, x, y = simulate(Task.REGRESSION, 200, outputs=1)
    z = np.c_[(x.double() - x.double().mean(0)) / x.double().std(0, correction=0), np.ones(len(x))]
    change = Ridge(alpha=0.5 * len(x) / 2, fit_intercept=False).fit(z, (y - head.logits(x)).ravel()).predict(z)
    result = fitted(Task.REGRESSION, head, (x, y), None, **{**PAPERS, "l2": 0.5}).stages[-1].head
    assert (result.logits(x) - head.logits(x)).ravel().tolist() == pytest.approx(change, abs=1e-8)


def test_features_far_from_zero_are_fitted_as_well_as_centred_ones():
    head, x, y = simulate(Task.MULTICLASS, 12_000, 24, 10)
    far, moved = x.double() + 1e5, Head(head.weight, head.bias - 1e5 * head.weight.sum(1))
    losses = [
        torch_loss(Task.MULTICLASS, fitted(Task.MULTICLASS, start, (rows, y), None, **PAPERS).stages[-1].head, rows, y)
        for start, rows in ((head, x), (moved, far))
    ]
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)
