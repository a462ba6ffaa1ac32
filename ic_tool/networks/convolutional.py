"""The papers' networks for 32 × 32 colour images."""

from torch import nn

from ic_tool.networks.stack import stack


def cifar10_shallow(*, num_classes: int = 10, concrete: bool = False) -> nn.Module:
    """Xie, Madankan and Wu's: eight hidden layers, four each of Dropout and BatchNorm, and a head of width 16."""
    layers = [
        *(*_normalised(3, 16), nn.MaxPool2d(2)),
        *(*_normalised(16, 32), nn.MaxPool2d(2), nn.Dropout(0.2)),
        *(*_normalised(32, 32), *_normalised(32, 32), nn.MaxPool2d(2), nn.Dropout(0.2)),
        *(nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Dropout(0.2)),
        *(nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.2)),
        *(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU()),
        nn.Linear(16, num_classes),
    ]
    return stack(layers, concrete=concrete)


def smallnet(*, num_classes: int = 100, width: int = 32, concrete: bool = False) -> nn.Module:
    """Treszkai et al.'s SmallNet. `width` is the number of filters in the first block."""
    layers: list[nn.Module] = []
    for inputs, filters in ((3, width), (width, 2 * width)):
        layers += [nn.Conv2d(inputs, filters, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(filters, filters, 3)]
        # ReLU commutes with max-pooling, and after it costs a quarter.
        layers += [nn.MaxPool2d(2), nn.ReLU(), nn.Dropout(0.25)]
    return stack([*layers, *_classifier(2 * width * 6 * 6, num_classes)], concrete=concrete)


def bignet(*, num_classes: int = 100, width: int = 64, dropout_scale: float = 1.0, concrete: bool = False) -> nn.Module:
    """Treszkai et al.'s BigNet, after Liu and Deng's VGG-16. `width` is the number of filters in the first group.

    `dropout_scale` multiplies the rates between convolutions: a narrow network barely learns under the full ones.
    """
    layers: list[nn.Module] = []
    inputs = 3
    for count, multiple, rate in ((2, 1, 0.3), (2, 2, 0.4), (3, 4, 0.4), (3, 8, 0.4), (3, 8, 0.4)):
        for index in range(count):
            layers += _normalised(inputs, multiple * width)
            layers.append(nn.Dropout(rate * dropout_scale) if index < count - 1 else nn.MaxPool2d(2))
            inputs = multiple * width
    return stack([*layers, *_classifier(inputs, num_classes)], concrete=concrete)


def _normalised(inputs: int, filters: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, filters, 3, padding=1, bias=False), nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]


def _classifier(inputs: int, classes: int) -> list[nn.Module]:
    return [nn.Flatten(), nn.Linear(inputs, 512), nn.ReLU(), nn.Dropout(0.5), nn.Linear(512, classes)]
