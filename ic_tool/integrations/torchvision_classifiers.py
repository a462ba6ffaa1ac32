"""Building a torchvision classifier as a checkpoint has it: its classes, its head and its auxiliary heads."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from math import isqrt

from torch import nn

from ic_tool.backends.torch.construction import construct
from ic_tool.backends.torch.model import UnknownArchitectureError
from ic_tool.core.messages import Doubt, Message, doubt, note
from ic_tool.integrations.torchvision_table import AUXILIARY_HEADS, POSITIONS, Shapes, classifiers

RESCALE_THEIR_INPUT = ("googlenet", "inception_v3")  # if `transform_input` is on, which no weight shows
_ASSUMED_DROPOUT = 0.5


def build_classifier(
    name: str, arguments: Mapping[str, object], shapes: Shapes
) -> tuple[nn.Module, tuple[Message, ...]]:
    """The network, and messages about what had to be assumed."""
    entry = classifiers()[name]
    layers = [key.removesuffix(".weight") for key in shapes if re.fullmatch(rf"{entry.slot}\.(.+\.)?weight", key)]
    if len(layers) > 1:
        raise UnknownArchitectureError(
            f"is a {name} whose {entry.slot} has {len(layers)} layers, and weights do not say which "
            "activations lie between those. Give the code that builds it: --arch file.py:callable."
        )
    module = construct(name, torchvision_factory(name), {**_implied_arguments(name, layers, shapes), **arguments})
    for key, shape in shapes.items():
        if re.fullmatch(r"(aux[12]\.fc2|AuxLogits\.fc)\.weight", key) and hasattr(module, key.partition(".")[0]):
            _resize_auxiliary_head(module, key.removesuffix(".weight"), shape[0])
    messages = _replace_head(module, name, layers[0], shapes) if layers else ()
    if name in RESCALE_THEIR_INPUT and "transform_input" not in arguments:
        messages += (
            doubt(
                Doubt.MODEL,
                f"{name} runs with transform_input off. If it was fine-tuned from torchvision's pretrained weights, "
                "add --arch-arg transform_input=true.",
            ),
        )
    return module, messages


def _implied_arguments(name: str, layers: list[str], shapes: Shapes) -> dict[str, object]:
    arguments: dict[str, object] = {}
    if layers and shapes[f"{layers[0]}.weight"]:
        arguments["num_classes"] = shapes[f"{layers[0]}.weight"][0]
    if name in RESCALE_THEIR_INPUT:
        arguments |= {"aux_logits": any(key.startswith(AUXILIARY_HEADS) for key in shapes), "init_weights": False}
    match shapes.get(POSITIONS), shapes.get("conv_proj.weight"):
        case (_, positions, _), (_, _, patch, _) if positions:
            arguments["image_size"] = isqrt(positions - 1) * patch
    return arguments


def _resize_auxiliary_head(module: nn.Module, path: str, outputs: int) -> None:
    """Fine-tuning often replaces only the main head."""
    if getattr(module, path.partition(".")[0]) is not None:
        module.set_submodule(path, nn.Linear(module.get_parameter(f"{path}.weight").shape[1], outputs))


def _replace_head(module: nn.Module, name: str, path: str, shapes: Shapes) -> tuple[Message, ...]:
    entry = classifiers()[name]
    usual = module.get_submodule(entry.head)
    place = entry.head if f"{path}.".startswith(f"{entry.head}.") else entry.slot
    steps = path.removeprefix(place).split(".")[1:]
    if not isinstance(usual, nn.Linear) or not all(step in ("0", "1", "2") for step in steps):
        return ()  # loading the weights says what does not fit
    head: nn.Module = nn.Linear(usual.in_features, usual.out_features, bias=f"{path}.bias" in shapes)
    for step in reversed(steps):
        # A layer with no weights leaves only a gap in the numbering.
        gap = [nn.Identity(), nn.Dropout(_ASSUMED_DROPOUT)][2 - int(step) :]
        head = nn.Sequential(*gap, head)
    module.set_submodule(place, head)
    if all(step == "0" for step in steps):
        return ()
    return (
        note(
            f"The layer before {path} has no weights, and is taken to be Dropout({_ASSUMED_DROPOUT}). "
            "If it is not Dropout, or for MC Dropout at another rate, give --arch file.py:callable."
        ),
    )


def torchvision_factory(name: str) -> Callable[..., nn.Module]:
    from torchvision.models import get_model

    return partial(get_model, name)
