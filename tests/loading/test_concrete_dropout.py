import math

import pytest
import torch
from torch import nn

from ic_tool.models.concrete_dropout import ConcreteDropout


def passing_through(width, rate):
    layer = nn.Linear(width, width, bias=False)
    nn.init.eye_(layer.weight)
    return ConcreteDropout(layer, rate)


@pytest.mark.parametrize("rate", [0.01, 0.3, 0.9])
@pytest.mark.parametrize("kind", [nn.Linear, lambda inputs, outputs: nn.Conv2d(inputs, outputs, 3)])
def test_the_regulariser_is_the_papers_divergence_over_the_row_count(kind, rate):
    layer = kind(7, 3)
    variational_mean = layer.weight.detach().double() / (1 - rate)
    entropy = -rate * math.log(rate) - (1 - rate) * math.log(1 - rate)
    divergence = 2.0**2 * (1 - rate) / 2 * variational_mean.square().sum().item() - 7 * entropy

    regulariser = ConcreteDropout(layer, rate).regulariser(rows=50, lengthscale=2.0)
    assert regulariser.item() == pytest.approx(divergence / 50, rel=1e-5)


def test_the_regulariser_stays_finite_as_the_rate_vanishes():
    dropout = passing_through(3, 0.5)
    dropout.rate_logit.data.fill_(-200)
    dropout.regulariser(rows=10).backward()
    assert dropout.rate_logit.grad.isfinite()


def test_it_drops_its_rate_of_the_inputs_and_keeps_their_mean():
    outputs = passing_through(100, 0.3)(torch.ones(2000, 100))
    assert (outputs * 0.7 < 0.5).float().mean().item() == pytest.approx(0.3, abs=0.005)
    assert outputs.mean().item() == pytest.approx(1, abs=0.01)


def test_a_convolution_loses_whole_channels():
    layer = nn.Conv2d(8, 8, 1, bias=False)
    nn.init.dirac_(layer.weight)
    outputs = ConcreteDropout(layer, 0.5)(torch.ones(4, 8, 5, 5))
    assert torch.equal(outputs.amin(dim=(2, 3)), outputs.amax(dim=(2, 3)))
    assert outputs.std() > 0.5


@pytest.mark.parametrize("convert", [lambda module: module, torch.jit.script])
def test_in_eval_mode_it_is_random_only_while_sampling(convert):
    dropout, inputs = convert(passing_through(20, 0.5).eval()), torch.randn(5, 20)
    assert torch.equal(dropout(inputs), inputs)
    dropout.sampling = True
    assert not torch.equal(dropout(inputs), dropout(inputs))
