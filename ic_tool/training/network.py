"""The network that a run starts from: fresh or pretrained, and perhaps partly frozen."""

from pathlib import Path

import torch
from torch import nn

from ic_tool.checkpoints.formats import open_checkpoint
from ic_tool.core.errors import InputError, first_line, listing, suggestion
from ic_tool.loading.architectures import build_architecture
from ic_tool.training.config import HUB_PREFIX, TrainingConfig


def starting_network(config: TrainingConfig, source: Path) -> nn.Module:
    torch.manual_seed(config.seed)
    try:
        network = build_architecture(config.arch, config.arch_args)
    except InputError as error:
        in_its_terms = str(error).replace("as --arch-arg KEY=VALUE", 'under "arch_args"').replace("--arch", "arch")
        raise InputError(f"{source}: {in_its_terms}") from error
    if config.pretrained is not None:
        _load_backbone(network, _weights_file(config.pretrained))

    network.requires_grad_(True)
    layers = dict(network.named_modules())
    for name in config.freeze:
        if name not in layers:
            raise InputError(
                f'{source}: "freeze" names "{name}", which {config.arch} lacks. {suggestion(name, layers)}'
            )
        layers[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise InputError(f'{source}: no parameter is left to train. Name fewer layers under "freeze".')
    return network


def _load_backbone(network: nn.Module, path: Path) -> None:
    """Copy every tensor but those of one layer, the new head, which may differ in shape."""
    stored = open_checkpoint(path).tensors
    state = {key: tensor for key, tensor in network.state_dict().items() if not key.endswith("num_batches_tracked")}
    fitting = {key: stored[key] for key, tensor in state.items() if key in stored and stored[key].shape == tensor.shape}
    fresh_layers = sorted({key.rpartition(".")[0] for key in state.keys() - fitting.keys()})
    if len(fresh_layers) > 1 or not fitting:
        raise InputError(
            f"{path}: has no weights that fit {listing(fresh_layers)}, and only the head may be new. "
            'Check "arch" and "pretrained".'
        )
    network.load_state_dict(fitting, strict=False)


def _weights_file(reference: str) -> Path:
    if not reference.startswith(HUB_PREFIX):
        return Path(reference)
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise InputError(f"{reference}: downloading it needs `pip install huggingface_hub`.") from error
    try:
        return Path(hf_hub_download(reference.removeprefix(HUB_PREFIX), "model.safetensors"))
    except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
        raise InputError(
            f'{reference}: cannot be downloaded ({first_line(error)}). Give "pretrained" the path of a copy.'
        ) from error
