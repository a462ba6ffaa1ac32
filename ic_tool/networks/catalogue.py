"""The built-in networks by name, and which of them a state dict belongs to."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from inspect import signature

import torch
from torch import nn

from ic_tool.networks import convolutional, tabular
from ic_tool.networks.cifar_resnet import DEPTHS, CifarResNet

Shapes = Mapping[str, tuple[int, ...]]

NETWORKS: Mapping[str, Callable[..., nn.Module]] = {
    **{f"cifar-resnet{depth}": partial(CifarResNet, depth) for depth in DEPTHS},
    "housing": tabular.housing,
    "shipment": tabular.shipment,
    "poker": tabular.poker,
    "cifar10-shallow": convolutional.cifar10_shallow,
    "smallnet": convolutional.smallnet,
    "bignet": convolutional.bignet,
}


def recognise_network(shapes: Shapes) -> tuple[str, dict[str, object]] | None:
    """The network that has exactly these keys and shapes, and those of its arguments that are not the default."""
    shapes = _without_counters(shapes)
    for name, guessed in _guesses(shapes):
        defaults = _defaults(name)
        arguments = {key: value for key, value in guessed.items() if defaults.get(key, value) != value}
        with torch.random.fork_rng(devices=[]):
            state = NETWORKS[name](**arguments).state_dict()
        if _without_counters({key: tuple(tensor.shape) for key, tensor in state.items()}) == shapes:
            return name, arguments
    return None


def input_shape(name: str, arguments: Mapping[str, object]) -> tuple[int, ...]:
    """Of one row."""
    inputs = {**_defaults(name), **arguments}.get("inputs")
    return (inputs,) if isinstance(inputs, int) else (3, 32, 32)


def _guesses(shapes: Shapes) -> Iterator[tuple[str, dict[str, object]]]:
    """Cheap tests on a few tensors, so that few networks have to be built."""
    match shapes.get("conv1.weight"), shapes.get("linear.weight"):
        case (16, 3, 3, 3), (outputs, 64) if outputs:
            depth = 2 + 6 * sum(key.startswith("layer1.") and key.endswith(".conv1.weight") for key in shapes)
            if depth in DEPTHS:
                yield f"cifar-resnet{depth}", {"num_classes": outputs}

    concrete = any(key.endswith(".rate_logit") for key in shapes)
    match shapes.get("hidden.0.weight"), shapes.get("head.weight", shapes.get("head.layer.weight")):
        case (32, inputs), (outputs, 4) if inputs and outputs:
            name = "shipment" if inputs == _defaults("shipment")["inputs"] else "housing"
            yield name, {"inputs": inputs, "outputs": outputs, "concrete": concrete}
        case (64, inputs), (outputs, 16) if inputs and outputs:
            yield "poker", {"inputs": inputs, "num_classes": outputs, "concrete": concrete}
        case (16, 3, 3, 3), (outputs, 16) if outputs:
            yield "cifar10-shallow", {"num_classes": outputs, "concrete": concrete}
        case (width, 3, 3, 3), (outputs, 512) if width and outputs:
            name = "bignet" if "hidden.1.running_mean" in shapes else "smallnet"
            if (width, width, 3, 3) in shapes.values():
                yield name, {"num_classes": outputs, "width": width, "concrete": concrete}


def _defaults(name: str) -> dict[str, object]:
    return {key: parameter.default for key, parameter in signature(NETWORKS[name]).parameters.items()}


def _without_counters(shapes: Shapes) -> Shapes:
    """Older files lack BatchNorm's step counters, which inference does not use."""
    return {key: tuple(shape) for key, shape in shapes.items() if not key.endswith("num_batches_tracked")}
