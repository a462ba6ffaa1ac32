"""The networks for tables of Xie, Madankan and Wu. They give no widths; these match their parameter counts."""

from torch import nn

from ic_tool.networks.stack import stack


def housing(*, inputs: int = 8, outputs: int = 1, concrete: bool = False) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (32, 16, 8):
        layers += [nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(0.5)]
        inputs = width
    return stack([*layers, nn.Linear(8, 4), nn.ReLU(), nn.Linear(4, outputs)], concrete=concrete)


def shipment(*, inputs: int = 436, outputs: int = 1, concrete: bool = False) -> nn.Module:
    """The housing network on one-hot ports and ship types."""
    return housing(inputs=inputs, outputs=outputs, concrete=concrete)


def poker(*, inputs: int = 10, num_classes: int = 10, concrete: bool = False) -> nn.Module:
    layers = [
        *(nn.Linear(inputs, 64), nn.BatchNorm1d(64), nn.ReLU()),
        *(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.2)),
        *(nn.Linear(32, 16), nn.ReLU()),
        nn.Linear(16, num_classes),
    ]
    return stack(layers, concrete=concrete)
