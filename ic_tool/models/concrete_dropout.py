"""Dropout with a learned rate (Gal, Hron and Kendall, 2017)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

DEFAULT_LENGTHSCALE = 1e-4


class ConcreteDropout(nn.Module):
    """Drops the inputs of `layer` by a relaxed Bernoulli mask: features of a Linear, whole channels of a Conv2d.

    In eval mode it is just `layer`, unless `sampling` is set, which is how MC Dropout switches it on.
    """

    __jit_unused_properties__ = ("rate",)

    def __init__(self, layer: nn.Linear | nn.Conv2d, rate: float = 0.1, temperature: float = 0.1) -> None:
        super().__init__()
        if not 0 < rate < 1:
            raise ValueError(f"the starting rate must lie between 0 and 1, not {rate}")
        self.layer = layer
        self.rate_logit = nn.Parameter(torch.tensor(math.log(rate / (1 - rate))))
        self.temperature = temperature
        self.sampling = False
        self.by_channel = isinstance(layer, nn.Conv2d)
        self.units = layer.in_channels if isinstance(layer, nn.Conv2d) else layer.in_features

    @property
    def rate(self) -> float:
        return float(torch.sigmoid(self.rate_logit.detach()))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training or self.sampling:
            uniform = torch.rand_like(inputs[..., :1, :1] if self.by_channel else inputs)
            kept = torch.sigmoid((torch.logit(uniform, eps=1e-7) - self.rate_logit) / self.temperature)
            inputs = inputs * (kept / torch.sigmoid(-self.rate_logit))
        outputs: Tensor = self.layer(inputs)
        return outputs

    def regulariser(self, rows: int, lengthscale: float = DEFAULT_LENGTHSCALE) -> Tensor:
        """(l² ‖W‖² / (2 (1 − p)) − K H(p)) / rows, to be added to the mean negative log-likelihood.

        K counts the units that can be dropped, and H is a Bernoulli variable's entropy. The paper's weights M are
        W / (1 − p) here, because the inputs that are kept are scaled up.
        """
        rate, kept = torch.sigmoid(self.rate_logit), torch.sigmoid(-self.rate_logit)
        entropy = -rate * F.logsigmoid(self.rate_logit) - kept * F.logsigmoid(-self.rate_logit)
        return (lengthscale**2 * self.layer.weight.square().sum() / (2 * kept) - self.units * entropy) / rows
