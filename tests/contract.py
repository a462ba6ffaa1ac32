"""The promise made for every model: calibrate it, load the output without ictool, and get the reported figures.

Nothing here imports ictool: the command comes in as an argument.
"""

import hashlib
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

OVERCONFIDENCE = 3.0
BRIEF_REFIT = ("--mode", "O", "--solver", "sgd", "--epochs", "5")  # any new head will do, and wide ones cost seconds


@dataclass(frozen=True)
class Saved:
    path: Path
    load: Callable  # from such a path to a network, by the user's own code
    tensors: Callable  # from such a path to every tensor in it, by name
    flags: tuple[str, ...] = ()


def pictures(rows, size):
    """Blocks of colour. Unlike noise, they still differ from row to row after pooling."""
    coarse = torch.randn(rows, 3, 2, 2) + torch.randn(rows, 3, 1, 1)
    return nn.functional.interpolate(coarse, size=size) + 0.3 * torch.randn(rows, 3, size, size)


def logits_of(network, inputs, batch=8):
    with torch.no_grad():
        outputs = [network(part) for part in inputs.split(batch)]
    return torch.cat([getattr(each, "logits", each) for each in outputs]).double()


def enliven(network, inputs, heads):
    """Make random weights behave like trained ones: BatchNorm knows the inputs, and the logits spread out."""
    network.eval()
    for layer in network.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.train().momentum = 1.0
    for name in heads:
        layer = network.get_submodule(name)
        nn.init.normal_(layer.weight)
        layer.register_forward_hook(_spread)
    with torch.no_grad():
        network(inputs)
    for name in heads:
        network.get_submodule(name)._forward_hooks.clear()
    return network.eval()


def _spread(layer, inputs, outputs):
    by_class = outputs.flatten(2).mean(2) if outputs.ndim == 4 else outputs.flatten(0, -2)
    factor = 6 / (by_class if layer.bias is None else by_class - by_class.mean(0)).std()
    layer.weight.mul_(factor)
    if layer.bias is not None:
        layer.bias.sub_(by_class.mean(0)).mul_(factor)


def saved_classifier(name, classes, inputs, path):
    """A torchvision classifier's state dict, and the name of its head."""
    import torchvision

    rescales = name in ("googlenet", "inception_v3")
    arguments = {"transform_input": True, "init_weights": False} if rescales else {}
    arguments |= {"image_size": inputs.shape[-1]} if name.startswith("vit") else {}
    network = torchvision.models.get_model(name, num_classes=classes, **arguments)
    layers = [key for key, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    torch.save(enliven(network, inputs, layers[-1:]).state_dict(), path)

    def load(path):
        network.load_state_dict(torch.load(path, mmap=True), assign=True)
        return network

    return Saved(path, load, partial(torch.load, mmap=True), ("--arch-arg", "transform_input=true") * rescales), layers[
        -1
    ]


def check_contract(ictool, saved, inputs, fit=("--mode", "O"), tolerance=1e-4):
    """The result that the command printed, and the names of the tensors that it changed."""
    before = logits_of(saved.load(saved.path), inputs)
    labels = torch.multinomial((before / OVERCONFIDENCE).softmax(1), 1)[:, 0]
    rows = saved.path.with_name("rows.npz")
    np.savez(rows, x=inputs.numpy(), y=labels.numpy())
    original = _digests(saved.path)

    fit = (*fit, "--fit-split", "all", "--l2", "1", "--allow-mismatch", "--accept", "unseen,shares,worse")
    result = ictool("calibrate", saved.path, "--data", rows, *fit, "--no-cache", "--json", *saved.flags).json
    [output] = map(Path, result["outputs"])

    after = logits_of(saved.load(output), inputs)
    for logits, entry in ((before, result["results"][0]), (after, result["results"][-1])):
        loss, reported = nn.functional.cross_entropy(logits, labels).item(), entry["metrics"]
        assert abs(reported["nll"] - loss) <= tolerance * (1 + loss), (entry["name"], reported["nll"], loss)
        accuracy = (logits.argmax(1) == labels).double().mean().item()
        assert abs(reported["accuracy"] - accuracy) <= 2 * tolerance, (entry["name"], reported["accuracy"], accuracy)
    assert result["results"][-1]["metrics"]["nll"] < result["results"][0]["metrics"]["nll"]

    assert _digests(saved.path) == original, "the input was written to"
    return result, changed_tensors(saved, output)


def changed_tensors(saved, output):
    """The tensors that differ, after checking that no more bytes differ than they and their checksums hold."""
    old, new = saved.tensors(saved.path), saved.tensors(output)
    assert [(name, each.dtype, each.shape) for name, each in old.items()] == [
        (name, each.dtype, each.shape) for name, each in new.items()
    ]
    changed = {name for name in old if not torch.equal(_bits(old[name]), _bits(new[name]))}
    allowance = sum(old[name].nbytes + 8 for name in changed)
    assert _files(saved.path) == _files(output)
    for name in _files(output):
        old_bytes, new_bytes = (np.memmap(path / name, np.uint8, "r") for path in (saved.path, output))
        assert len(old_bytes) == len(new_bytes)
        assert np.count_nonzero(old_bytes != new_bytes) <= allowance
        if bytes(old_bytes[:4]) == b"PK\x03\x04":
            with zipfile.ZipFile(output / name) as archive:
                assert archive.testzip() is None
    return changed


def _bits(tensor):
    return tensor.detach().contiguous().reshape(-1).view(torch.uint8)


def _files(path):
    return sorted(file.relative_to(path) for file in (path, *path.rglob("*")) if file.is_file())


def _digests(path):
    return [hashlib.sha256(np.memmap(path / name, np.uint8, "r")).digest() for name in _files(path)]
