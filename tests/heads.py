"""Small networks that end in each kind of head: at each position, or behind an affine step."""

import torch
from torch import nn
from torch.nn import functional as F

CLASSES = 3


class Conv(nn.Module):
    shape = (2, 8, 6)

    def __init__(self):
        super().__init__()
        axes = len(self.shape) - 1
        self.body = nn.Sequential(getattr(nn, f"Conv{axes}d")(2, 5, 3, padding=1), nn.Tanh(), nn.Dropout(0.2))
        self.head = self.make_head()

    def make_head(self):
        return nn.Conv2d(5, CLASSES, 1)

    def forward(self, x):
        return self.head(self.body(x))


class Kernel3(Conv):
    def make_head(self):
        return nn.Conv2d(5, CLASSES, 3, padding=2, dilation=2, padding_mode="reflect")


class Signal(Conv):
    shape = (2, 12)

    def make_head(self):
        return nn.Conv1d(5, 1, 5, padding="same")


class Volume(Conv):
    shape = (2, 4, 6, 4)

    def make_head(self):
        return nn.Sequential(nn.Conv3d(5, CLASSES, 2, 2), nn.Upsample(scale_factor=2, mode="trilinear"), nn.Softmax(1))


class Transposed(Conv):
    def make_head(self):
        return nn.Sequential(nn.AvgPool2d(2), nn.ConvTranspose2d(5, CLASSES, 4, 2, 1, bias=False))


class OneSigmoid(Conv):
    def make_head(self):
        return nn.Sequential(nn.Conv2d(5, 1, 1), nn.Sigmoid())


class Upsampled(Conv):
    def forward(self, x):
        coarse = self.head(F.max_pool2d(self.body(x), 2))
        return F.interpolate(coarse, size=x.shape[2:], mode="bicubic", align_corners=True)


class TwoScales(Conv):
    """As torchvision's LR-ASPP ends."""

    def __init__(self):
        super().__init__()
        self.coarse_head = nn.Conv2d(5, CLASSES, 1)

    def forward(self, x):
        features = self.body(x)
        coarse = self.coarse_head(F.max_pool2d(features, 2))
        return self.head(features) + F.interpolate(coarse, scale_factor=2.0, mode="bilinear")


class Mirrored(Conv):
    def forward(self, x):
        return (self.head(self.body(x)) + self.head(self.body(x.flip(3))).flip(3)) / 2


class Normalised(Conv):
    def make_head(self):
        return nn.Sequential(nn.Conv2d(5, CLASSES, 1, bias=False), nn.BatchNorm2d(CLASSES))


class Wide(Conv):
    def make_head(self):
        return nn.Sequential(nn.Conv2d(5, 240, 1), nn.ReLU(), nn.Conv2d(240, CLASSES, 3, padding=1))


class Grouped(Conv):
    def make_head(self):
        return nn.Sequential(nn.Conv2d(5, 6, 1), nn.ReLU(), nn.Conv2d(6, CLASSES, 1, groups=3))


class Steps(nn.Module):
    shape = (7, 2)

    def __init__(self):
        super().__init__()
        self.body, self.head = nn.LSTM(2, 5, batch_first=True), nn.Linear(5, CLASSES)

    def forward(self, x):
        return self.head(self.body(x)[0])


class Vector(nn.Module):
    shape = (4,)

    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Sequential(nn.Linear(4, 6), nn.Tanh()), self.make_head()

    def make_head(self):
        return nn.Linear(6, CLASSES)

    def forward(self, x):
        return self.head(self.body(x))


class ThenBatchNorm(Vector):
    def make_head(self):
        return nn.Sequential(nn.Linear(6, CLASSES), nn.BatchNorm1d(CLASSES))


class BiasInBatchNorm(Vector):
    def make_head(self):
        return nn.Sequential(nn.Linear(6, CLASSES, bias=False), nn.BatchNorm1d(CLASSES, affine=False))


class Flipped(Vector):
    def forward(self, x):
        return 0.7 * self.head(self.body(x)) + 0.3 * self.head(self.body(x.flip(1)))


class MultiSampleDropout(Vector):
    def forward(self, x):
        features = self.body(x)
        return torch.stack([self.head(F.dropout(features, 0.3, self.training)) for _ in range(4)]).mean(0)


class Cosine(Vector):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return self.scale * F.linear(F.normalize(self.body(x)), F.normalize(self.head.weight))


class LogScale(Cosine):
    def forward(self, x):
        return F.linear(self.scale.exp() * F.normalize(self.body(x)), F.normalize(self.head.weight))


class WeightNormed(Vector):
    def make_head(self):
        return nn.utils.parametrizations.weight_norm(nn.Linear(6, CLASSES))


AT_POSITIONS = [Conv, Kernel3, Signal, Volume, Transposed, OneSigmoid, Upsampled, TwoScales, Mirrored, Normalised]
AT_POSITIONS += [Wide, Grouped, Steps]
BEHIND_STEPS = [ThenBatchNorm, BiasInBatchNorm, Flipped, MultiSampleDropout, Cosine, LogScale, WeightNormed]
ONLY_SCALED = [Grouped, Cosine, LogScale, WeightNormed]


def lively(kind):
    network = kind().eval().requires_grad_(False)
    for name, tensor in network.state_dict().items():
        if "head" in name and tensor.is_floating_point():
            tensor.uniform_(0.5, 2) if "running_var" in name else tensor.normal_(0, 0.3 if kind is Wide else 1.5)
    return network


def by_class(kind, output):
    """Log-probabilities, (rows, classes, *positions)."""
    output = output.double().movedim(-1, 1) if kind is Steps else output.double()
    if kind in (OneSigmoid, Signal):
        return F.pad(output.logit() if kind is OneSigmoid else output, (0, 0) * (output.ndim - 2) + (1, 0)).log_softmax(
            1
        )
    return output.log() if kind is Volume else output.log_softmax(1)


def draw_classes(logits):
    """From (rows, classes, *positions)."""
    return torch.distributions.Categorical(logits=logits.movedim(1, -1)).sample()


class TwoBatchNorms(nn.Module):
    def __init__(self, outputs=4):
        super().__init__()
        first, second = (nn.BatchNorm1d(12, momentum=None) for _ in range(2))
        self.body = nn.Sequential(
            nn.Linear(6, 12), first, nn.ReLU(), nn.Dropout(0.0), nn.Linear(12, 12), second, nn.ReLU()
        )
        self.head = nn.Linear(12, outputs)

    def forward(self, x):
        return self.head(self.body(x))
