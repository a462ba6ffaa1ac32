"""Small networks whose exports end in the operators that those of `tests.heads` do not."""

import torch
from torch import nn
from torch.nn import functional as F

from tests import heads


class Softmaxed(heads.Vector):
    def forward(self, x):
        return super().forward(x).softmax(1)


class LogSoftmaxed(heads.Vector):
    def forward(self, x):
        return super().forward(x).log_softmax(1)


class OneLogit(heads.Vector):
    def make_head(self):
        return nn.Linear(6, 1)

    def forward(self, x):
        return super().forward(x).squeeze(1).sigmoid()


class DropoutLeftOn(heads.Vector):
    def forward(self, x):
        return self.head(F.dropout(self.body(x), 0.5, training=True))


class WithEmbedding(heads.Vector):
    def forward(self, x):
        return self.head(features := self.body(x)), features


class Chunked(heads.Vector):
    def make_head(self):
        return nn.Linear(6, 6)

    def forward(self, x):
        return super().forward(x).chunk(2, 1)[1]


class Bounded(heads.Vector):
    def forward(self, x):
        return 5 * super().forward(x).tanh()


class Pooled(heads.Conv):
    def forward(self, x):
        return F.avg_pool2d(super().forward(x), (8, 6)).flatten(1)


class Squeezed(heads.Conv):
    free = 0, 2, 3  # so that `squeeze` becomes an If

    def make_head(self):
        return nn.Conv2d(5, heads.CLASSES, (8, 6))

    def forward(self, x):
        return super().forward(x).squeeze(3).squeeze(2) / 8


class MaxPooled(heads.Conv):
    def forward(self, x):
        return super().forward(x).amax((2, 3))


class Smoothed(heads.Conv):
    def forward(self, x):
        return F.avg_pool2d(super().forward(x), 3, 1, 1, count_include_pad=False)


class ChannelsLast(heads.Conv):
    def forward(self, x):
        return super().forward(x).permute(0, 2, 3, 1)


class PerStep(heads.Steps):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 5), nn.Tanh())

    def forward(self, x):
        return self.head(self.body(x))


class PickedStep(PerStep):
    """As GPT-2 picks its last token."""

    def forward(self, x):
        return super().forward(x)[torch.arange(x.shape[0]), x[..., 0].argmax(1)]


class GatheredStep(PerStep):
    def forward(self, x):
        return super().forward(x).gather(1, x[..., :1].argmax(1, keepdim=True).expand(-1, 1, heads.CLASSES))[:, 0]


class SurestStep(PerStep):
    """A new head would pick other steps."""

    def forward(self, x):
        logits = super().forward(x)
        return logits.gather(1, logits[..., :1].argmax(1, keepdim=True).expand(-1, 1, heads.CLASSES))[:, 0]


class Logits(nn.Module):
    """A model of transformers, with the inputs and the output that optimum gives its export."""

    def __init__(self, inner, names):
        super().__init__()
        self.inner, self.names = inner.eval().requires_grad_(False), names

    def forward(self, first, second=None, third=None):
        return self.inner(**dict(zip(self.names, (first, second, third), strict=False))).logits


def log_probabilities(kind, output):
    """(rows, classes, *positions)"""
    if kind is OneLogit:
        return torch.stack([1 - output, output], 1).log()
    if kind is heads.OneSigmoid:
        return torch.cat([1 - output, output], 1).log()
    output = output.movedim(-1, 1) if kind in (ChannelsLast, PerStep) else output
    return (output.log() if kind is Softmaxed else heads.by_class(kind, output)).log_softmax(1)


ALL = [
    *(heads.Vector, *heads.AT_POSITIONS, *heads.BEHIND_STEPS),
    *(Softmaxed, LogSoftmaxed, OneLogit, DropoutLeftOn, WithEmbedding, Chunked, Bounded, Pooled, Squeezed),
    *(MaxPooled, Smoothed, ChannelsLast, PerStep, PickedStep, GatheredStep, SurestStep),
]
