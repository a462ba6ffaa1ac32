"""From a state dict to a module: which network the weights belong to, and building it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from ic_tool.backends.torch.construction import Uninitialised, construct
from ic_tool.backends.torch.model import Model, UnknownArchitectureError, named_tensors
from ic_tool.backends.torch.state import aligned, assemble, readings
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.folder import CONFIGURATION, WEIGHT_FILES
from ic_tool.core.errors import listing
from ic_tool.core.paths import found_again
from ic_tool.core.user_code import load_callable
from ic_tool.integrations.timm import TIMM_PREFIX, with_timm_settings
from ic_tool.integrations.torchvision_classifiers import RESCALE_THEIR_INPUT, build_classifier
from ic_tool.integrations.torchvision_detector_names import DETECTORS, detector_factory, detectors_like
from ic_tool.integrations.torchvision_segmenters import SEGMENTERS, recognise_segmenter, segmenter_factory
from ic_tool.integrations.torchvision_table import classifiers, modern_name, recognise_classifier
from ic_tool.loading.architectures import build_architecture, is_user_code
from ic_tool.networks.catalogue import NETWORKS, input_shape, recognise_network

Arguments = Mapping[str, object]
# These fetch or read other weights, which the checkpoint's would replace at once.
_WEIGHT_SOURCES = ("weights", "pretrained", "checkpoint_path")


def load_weights(checkpoint: Checkpoint, arch: str | None, arguments: Arguments, trust: bool) -> Model:
    record = checkpoint.training
    if record is not None and (arch is None or Path(arch).name == Path(record.architecture).name):
        code, _, name = record.architecture.rpartition(":")
        recorded = f"{found_again(code, checkpoint.path)}:{name}" if code.endswith(".py") else record.architecture
        if arch is None and is_user_code(recorded) and not trust:
            raise UnknownArchitectureError(
                f"{checkpoint.path}: was trained as {recorded}, and building that runs its code. "
                f"If you trust it, add --arch {recorded}."
            )
        arch, arguments = arch or recorded, {**record.architecture_arguments, **arguments}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # whatever a constructor draws and the file lacks is the same each run
        model = _load_as(checkpoint, arch or _recognise(checkpoint, arguments), arguments)
    if record is None:
        return model
    return replace(model, training=record, classes=record.classes, task=record.task, images=record.images)


def _recognise(checkpoint: Checkpoint, arguments: Arguments) -> str:
    for reading in readings(checkpoint):
        if built_in := recognise_network(reading.shapes):
            return built_in[0]
        name = recognise_classifier(reading.shapes) or recognise_segmenter(reading.shapes)
        if name in RESCALE_THEIR_INPUT and "transform_input" not in arguments:
            raise UnknownArchitectureError(
                f"{checkpoint.path}: is torchvision's {name}, whose weights do not say whether it rescales its input. "
                "Add --arch-arg transform_input=true if it began as torchvision's pretrained model, "
                "and --arch-arg transform_input=false if it was trained from scratch."
            )
        if name is not None:
            return name
    raise UnknownArchitectureError(
        f"{checkpoint.path}: holds weights ({listing(list(checkpoint.stored), 3)}) but not the network, and they "
        f"match no built-in or torchvision one. {_how_to_name(checkpoint)}"
    )


def _how_to_name(checkpoint: Checkpoint) -> str:
    folder = checkpoint.path.parent
    if checkpoint.path.name in WEIGHT_FILES and (folder / CONFIGURATION).exists():
        return f"Give its folder, {folder}, whose {CONFIGURATION} describes it."
    if names := detectors_like(checkpoint.shapes):
        return f"It is a detector. Name it with --arch: {listing(names)}; or file.py:callable."
    if name := checkpoint.arch_entry:
        return f'Its "arch" entry says {name}: try --arch timm:{name}, or else --arch file.py:callable.'
    return "Name it: --arch file.py:callable, or --arch timm:NAME."


def _load_as(checkpoint: Checkpoint, arch: str, arguments: Arguments) -> Model:
    if is_user_code(arch):
        factory = load_callable(arch)
        return assemble(construct(arch, factory.call, arguments), checkpoint, arch, factory.module.__file__)
    arguments = {key: value for key, value in arguments.items() if key not in _WEIGHT_SOURCES}
    if arch in classifiers():
        return _load_torchvision(checkpoint, arch, arguments)
    if arch in SEGMENTERS:
        shapes = next((each for each in readings(checkpoint) if recognise_segmenter(each.shapes)), checkpoint).shapes
        with Uninitialised():
            module = construct(arch, segmenter_factory(arch, shapes), arguments)
        return assemble(module, checkpoint, arch)
    if arch in DETECTORS:
        with Uninitialised():
            module = construct(arch, detector_factory(arch, checkpoint.shapes), arguments)
        return assemble(module, checkpoint, arch)
    if arch in NETWORKS:
        recognised = (recognise_network(reading.shapes) for reading in readings(checkpoint))
        arguments = {**next((found[1] for found in recognised if found and found[0] == arch), {}), **arguments}
    with Uninitialised():
        module = build_architecture(arch, arguments)
        outputs = _other_class_count(module, checkpoint)
        if arch.startswith(TIMM_PREFIX) and outputs and "num_classes" not in arguments:
            module = build_architecture(arch, {**arguments, "num_classes": outputs})
    model = assemble(module, checkpoint, arch)
    return replace(model, input_shape=input_shape(arch, arguments)) if arch in NETWORKS else with_timm_settings(model)


def _load_torchvision(checkpoint: Checkpoint, name: str, arguments: Arguments) -> Model:
    checkpoint = checkpoint.renamed({key: modern_name(key) for key in checkpoint.stored})
    head = f"{classifiers()[name].slot}."
    with_head = (each for each in readings(checkpoint) if any(key.startswith(head) for key in each.stored))
    try:
        with Uninitialised():
            module, messages = build_classifier(name, arguments, next(with_head, checkpoint).shapes)
    except UnknownArchitectureError as error:
        raise UnknownArchitectureError(f"{checkpoint.path}: {error}") from error
    model = assemble(module, checkpoint, name)
    size = vars(module).get("image_size", classifiers()[name].image_size)
    return replace(model, input_shape=(3, size, size), messages=(*model.messages, *messages))


def _other_class_count(module: nn.Module, checkpoint: Checkpoint) -> int | None:
    """The file's number of outputs, if the network was built with another."""
    own = named_tensors(module)
    shapes = aligned(checkpoint, own.keys()).shapes
    counts = {shape[0] for name, shape in shapes.items() if shape and name in own and own[name].shape[:1] != shape[:1]}
    return counts.pop() if len(counts) == 1 else None
