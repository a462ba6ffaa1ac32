"""One small network, saved in each way that people save one, with the code that they would load it by."""

import argparse
import copy
import enum
import warnings
from collections import OrderedDict, defaultdict
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from tests.contract import Saved, enliven

ARCH = ("--arch", f"{__file__}:Net")


class Net(nn.Module):
    def __init__(self, classes: int = 3):
        super().__init__()
        self.register_buffer("spread", torch.linspace(1, 2, 5), persistent=False)
        self.body = nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7), nn.ReLU(), nn.Dropout(0.2))
        self.fc = nn.Linear(7, classes)

    def forward(self, x):
        return self.fc(self.body(x * self.spread))


class AttributeDict(dict):
    """As Lightning keeps hyperparameters."""


class Stage(enum.Enum):
    FIT = "fit"


def small_network():
    return enliven(Net(), torch.randn(64, 5), ["fc"])


def mutated(content, rng):
    """A file's bytes with a little damage."""
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        place = rng.randrange(len(content))
        match rng.randrange(6):
            case 0:
                del content[place : place + rng.randint(1, 8)]
            case 1:
                content[place:place] = rng.randbytes(rng.randint(1, 8))
            case 2:
                content[place : place + 4] = rng.choice([b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", bytes(4)])
            case _:
                content[place] ^= 1 << rng.randrange(8)
    return bytes(content)


def prefixed(prefix, network):
    return OrderedDict((prefix + key, tensor.clone()) for key, tensor in network.state_dict().items())


def every_tensor(node, path=""):
    if isinstance(node, nn.Module):
        node = node.state_dict()
    if isinstance(node, dict):
        return {key: tensor for name in node for key, tensor in every_tensor(node[name], f"{path}{name}.").items()}
    return {path[:-1]: node} if isinstance(node, torch.Tensor) else {}


def _unpickled(path):
    return torch.load(path, weights_only=False, map_location="cpu")


def _from_state(state, prefix=""):
    network = Net().to(torch.float64 if state[f"{prefix}fc.weight"].dtype == torch.float64 else torch.float32)
    network.load_state_dict({key.removeprefix(prefix): each for key, each in state.items() if key.startswith(prefix)})
    return lambda x: network.eval()(x.to(network.fc.weight.dtype))


def _saved(content, path, pick=lambda content: content, prefix="", flags=(), **options):
    torch.save(content, path, **options)
    load = lambda path: _from_state(pick(_unpickled(path)), prefix)  # noqa: E731
    return Saved(path, load, lambda path: every_tensor(_unpickled(path)), (*ARCH, *flags))


def _optimiser_state(network):
    network = copy.deepcopy(network)
    optimiser = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9)
    network(torch.randn(4, 5)).sum().backward()
    optimiser.step()
    return optimiser.state_dict()


def state_dict(network, path, dtype=torch.float32, **options):
    return _saved(network.to(dtype).state_dict(), path, **options)


def views_of_one_buffer(network, path, **options):
    """The head is the columns of one matrix, transposed, part of the way into a larger storage."""
    state = network.state_dict()
    matrix = torch.randn(50)[11:35].view(8, 3).T
    state["fc.weight"] = matrix[:, :7].copy_(state["fc.weight"])
    state["fc.bias"] = matrix[:, 7].copy_(state["fc.bias"])
    return _saved(state, path, **options)


def from_a_gpu(network, path, **options):
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        saved = _saved(
            {"state_dict": prefixed("module.", network)}, path, lambda c: c["state_dict"], "module.", **options
        )
    assert b"cuda:0" in path.read_bytes()
    return saved


def compiled(network, path):
    return _saved(prefixed("module._orig_mod.", network), path, prefix="module._orig_mod.")


def lightning(network, path):
    content = {
        "epoch": 3,
        "pytorch-lightning_version": "2.5.0",
        "state_dict": prefixed("model.", network) | {"criterion.weight": torch.ones(3)},
        "loops": {"fit_loop": {"stage": Stage.FIT}},
        "callbacks": {"ModelCheckpoint{'monitor': 'val.loss'}": {"best_model_score": torch.tensor(0.3)}},
        "optimizer_states": [_optimiser_state(network)],
        "hyper_parameters": AttributeDict(rate=np.float64(0.1), folder=Path("logs"), counts=defaultdict(list)),
    }
    return _saved(content, path, lambda content: content["state_dict"], "model.")


def timm_training(network, path, key="state_dict", flags=()):
    content = {
        "arch": "net",
        "state_dict": prefixed("", network),
        "state_dict_ema": prefixed("module.", small_network()),
        "optimizer": _optimiser_state(network),
        "args": argparse.Namespace(mean=np.arange(3.0)),
        "metric": np.float32(71.2),
    }
    return _saved(content, path, lambda content: content[key], "module." * (key != "state_dict"), flags)


def torchvision_reference(network, path):
    average = torch.optim.swa_utils.AveragedModel(network)
    content = {"model": small_network().state_dict(), "model_ema": average.state_dict(), "args": argparse.Namespace()}
    return _saved(content, path, lambda content: content["model_ema"], "module.", ("--weights", "model_ema"))


def pickled_module(network, path, flags=ARCH, wrap=lambda network: network, **options):
    torch.save(wrap(network), path, **options)
    return Saved(path, lambda path: _unpickled(path).eval(), lambda path: every_tensor(_unpickled(path)), flags)


def safetensors(network, path, dtype=torch.float32):
    save_file(network.to(dtype).state_dict(), path, {"format": "pt", "author": "kept"})
    return Saved(path, lambda path: _from_state(load_file(path)), load_file, ARCH)


def torchscript(network, path, traced=False, frozen=False, dtype=torch.float32):
    network = network.to(dtype)
    program = torch.jit.trace(network, torch.randn(2, 5, dtype=dtype)) if traced else torch.jit.script(network)
    (torch.jit.freeze(program) if frozen else program).save(str(path), _extra_files={"labels.txt": "a b c"})

    def tensors(path):
        program = torch.jit.load(path)
        return program.state_dict() | program.code_with_constants[1].const_mapping

    return Saved(path, lambda path: torch.jit.load(path).float(), tensors)


def exported(network, path, batch=None, decomposed=False, dtype=torch.float32):
    shapes = ({0: batch},) if batch else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.export.export(network.to(dtype), (torch.randn(8, 5, dtype=dtype),), dynamic_shapes=shapes)
        program = program.run_decompositions() if decomposed else program
    path = path.with_suffix(".pt2")
    torch.export.save(program, path, extra_files={"labels.txt": "a b c"})
    load = lambda path: torch.export.load(path).module().float()  # noqa: E731
    return Saved(path, load, lambda path: torch.export.load(path).state_dict)


def exported_by_keyword(network, path):
    path = path.with_suffix(".pt2")
    torch.export.save(torch.export.export(network, (), {"x": torch.randn(8, 5)}), path)

    def load(path):
        program = torch.export.load(path).module()
        return lambda x: program(x=x)

    return Saved(path, load, lambda path: torch.export.load(path).state_dict)


LEGACY = {"_use_new_zipfile_serialization": False}
FORMS = {
    "state dict": state_dict,
    "state dict, legacy layout": partial(state_dict, **LEGACY),
    "state dict, protocol 5": partial(state_dict, pickle_protocol=5),
    "state dict, float16": partial(state_dict, dtype=torch.float16),
    "state dict, bfloat16": partial(state_dict, dtype=torch.bfloat16, **LEGACY),
    "state dict, float64": partial(state_dict, dtype=torch.float64),
    "strided views": views_of_one_buffer,
    "strided views, legacy layout": partial(views_of_one_buffer, **LEGACY),
    "DataParallel on a GPU": from_a_gpu,
    "DataParallel on a GPU, legacy layout": partial(from_a_gpu, **LEGACY),
    "torch.compile": compiled,
    "Lightning": lightning,
    "timm": partial(timm_training, flags=("--weights", "state_dict")),
    "timm, EMA": partial(timm_training, key="state_dict_ema", flags=("--weights", "ema")),
    "torchvision reference, EMA": torchvision_reference,
    "pickled module": pickled_module,
    "pickled module, legacy layout": partial(pickled_module, **LEGACY),
    "pickled module, protocol 4": partial(pickled_module, pickle_protocol=4),
    "pickled module, trusted": partial(pickled_module, flags=("--trust",)),
    "pickled module in train mode": partial(pickled_module, wrap=nn.Module.train),
    "pickled DataParallel": partial(pickled_module, wrap=nn.DataParallel),
    "pickled Sequential": partial(
        pickled_module, flags=(), wrap=lambda n: nn.Sequential(OrderedDict(b=n.body, fc=n.fc))
    ),
    "safetensors": safetensors,
    "safetensors, bfloat16": partial(safetensors, dtype=torch.bfloat16),
    "scripted": torchscript,
    "scripted, float16": partial(torchscript, dtype=torch.float16),
    "traced": partial(torchscript, traced=True),
    "frozen": partial(torchscript, frozen=True),
    "traced and frozen": partial(torchscript, traced=True, frozen=True),
    "exported, fixed batch": exported,
    "exported, dynamic batch": partial(exported, batch=torch.export.Dim("batch")),
    "exported, bounded batch": partial(exported, batch=torch.export.Dim("batch", min=4, max=12)),
    "exported, even batch": partial(exported, batch=2 * torch.export.Dim("half")),
    "exported, keyword argument": exported_by_keyword,
    "exported, decomposed": partial(exported, decomposed=True),
}
