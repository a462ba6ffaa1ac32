"""One temperature, for a model and for a mixture, against a general-purpose minimiser."""

import math

import pytest
import torch
from scipy.optimize import minimize_scalar
from sklearn.metrics import brier_score_loss

from ic_tool.core.choices import EnsembleLoss, Task
from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Predictions
from ic_tool.fit.mixture import mixture_temperature
from tests.fit.simulated import fitted, simulate, torch_loss

CLASSIFIERS = [Task.MULTICLASS, Task.BINARY, Task.MULTILABEL]


def best_temperature(loss):
    return math.exp(minimize_scalar(lambda log: loss(math.exp(log)), bounds=(-12, 12), options={"xatol": 1e-9}).x)


@pytest.mark.parametrize("sharpness", [1e-4, 0.5, 1e4])
@pytest.mark.parametrize("task", CLASSIFIERS)
def test_temperature_minimises_the_loss_at_any_scale(task, sharpness):
    head, x, y = simulate(task, 400, bias=False, sharpness=sharpness)
    expected = best_temperature(lambda t: torch_loss(task, head.scaled(1 / t), x, y))
    assert fitted(task, head, None, (x, y), mode="T").temperature == pytest.approx(expected, rel=1e-5)


def test_temperature_of_many_logits_is_as_exact_in_float32():
    head, x, y = simulate(Task.MULTICLASS, 9000, outputs=120)
    found = fitted(Task.MULTICLASS, head, None, (x, y), mode="T").temperature
    below, at, above = (torch_loss(Task.MULTICLASS, head.scaled(k / found), x, y) for k in (0.9999, 1, 1.0001))
    assert at < min(below, above)


def test_l2_leaves_the_temperature_alone():
    head, x, y = simulate(Task.MULTICLASS, 400)
    free, held, stiff = (fitted(Task.MULTICLASS, head, None, (x, y), mode="T", l2=l2) for l2 in (0, 0.01, 1e3))
    assert free.temperature == held.temperature == stiff.temperature > 2


@pytest.mark.parametrize("kind", EnsembleLoss)
@pytest.mark.parametrize("task", CLASSIFIERS)
def test_mixture_temperature_minimises_the_loss_of_the_mean_probability(task, kind):
    head, x, y = simulate(task, 500, error=0.0)
    members = [head.logits(x) + 3 * torch.randn(len(x), head.outputs) for _ in range(4)]
    brier = kind is EnsembleLoss.BRIER

    def loss(t):
        if task is Task.MULTICLASS:
            mean = (torch.stack(members) / t).softmax(2).mean(0)
            return brier_score_loss(y, mean) if brier else float(-mean[range(len(y)), y].log().mean())
        mean = (torch.stack(members) / t).sigmoid().mean(0)
        if brier:
            return brier_score_loss(y.ravel(), mean.ravel())
        return float(torch.nn.functional.binary_cross_entropy(mean, y))

    found, warnings = mixture_temperature([Predictions(task, logits, y) for logits in members], kind)
    assert (found, warnings) == (pytest.approx(best_temperature(loss), rel=1e-4), ())


@pytest.mark.parametrize("loss", EnsembleLoss)
def test_mixture_with_no_best_temperature_stays_or_is_refused(loss):
    logits = torch.tensor([[1.0, 0.0]] * 4, dtype=torch.float64)
    temperature, warnings = mixture_temperature([Predictions(Task.MULTICLASS, logits, torch.tensor([0] * 4))] * 2, loss)
    assert temperature == 1
    assert "no finite temperature" in warnings[0]
    with pytest.raises(InputError, match="worse than chance"):
        mixture_temperature([Predictions(Task.MULTICLASS, logits, torch.tensor([0, 1, 1, 1]))] * 2, loss)
