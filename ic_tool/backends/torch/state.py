"""Putting a checkpoint's tensors into a module."""

import inspect
import re
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping

import torch
from torch import Tensor, nn

from ic_tool.backends.torch.code_digest import code_digest
from ic_tool.backends.torch.internals import with_versions
from ic_tool.backends.torch.model import Model, named_tensors, running_dtype
from ic_tool.backends.torch.signatures import eager_signature
from ic_tool.checkpoints.checkpoint import EXTRA_STATE, Checkpoint
from ic_tool.checkpoints.copies import without_wrappers
from ic_tool.checkpoints.pickles import Inert, walk
from ic_tool.checkpoints.stored import StoredTensor
from ic_tool.core.errors import InputError, first_line, listing

# What a Lightning module holds beside the model, and inference does not use.
_LOSS_OR_METRIC = re.compile(r"(^|_)(criteri(on|a)|loss(es)?|metrics?|acc(uracy)?|class_weights?|pos_weight)($|_)")
_COUNTER = "num_batches_tracked"


def readings(checkpoint: Checkpoint) -> Iterator[Checkpoint]:
    """The checkpoint as it is, then as the model inside each wrapper (`model.`, `net.`) that it may have."""
    yield checkpoint
    names = {name: name for name in checkpoint.stored if not _LOSS_OR_METRIC.search(name.partition(".")[0])}
    if len(names) < len(checkpoint.stored):
        yield checkpoint.renamed(names)
    while len({name.partition(".")[0] for name in names.values()}) == 1 and all("." in n for n in names.values()):
        names = {old: new.partition(".")[2] for old, new in names.items()}
        yield checkpoint.renamed(names)


def aligned(checkpoint: Checkpoint, keys: Collection[str]) -> Checkpoint:
    """The reading of the checkpoint that best matches a module's keys, under those keys."""
    own = {without_wrappers(key): key for key in keys}
    candidates = [
        each.renamed({name: name if name in keys else own.get(name, name) for name in each.stored})
        for each in readings(checkpoint)
    ]
    return min(candidates, key=lambda each: len(each.stored.keys() ^ set(keys)))


def running_tensors(checkpoint: Checkpoint, keep_double: Collection[str] = ()) -> "OrderedDict[str, Tensor]":
    """In the dtype that the model runs in: mapped from the file if that is the stored one."""
    dtype = running_dtype(checkpoint)
    made: dict[StoredTensor, Tensor] = {}
    tensors = OrderedDict()
    for name, stored in checkpoint.stored.items():
        wanted = stored.dtype if not stored.dtype.is_floating_point else torch.float64 if name in keep_double else dtype
        if stored not in made or made[stored].dtype != wanted:
            made[stored] = stored.view() if stored.dtype == wanted else stored.read().to(wanted)
        tensors[name] = made[stored]
    return tensors


def load_state(module: nn.Module, checkpoint: Checkpoint, architecture: str, *, copy: bool) -> dict[str, str]:
    """Load strictly, leave the module ready for inference, and say where in it each tensor went.

    With `copy`, values go into the module's own tensors, as in an ordinary load: a user's code may hold other
    references to those, or change the values as it loads them.
    """
    before = named_tensors(module)
    ties = _ties(before)
    tensors = running_tensors(checkpoint, [name for name, each in before.items() if each.dtype == torch.float64])
    if copy:
        _in_running_dtype(module, checkpoint)
    state = OrderedDict[str, object]({**tensors, **_extra_state(module, checkpoint)})
    with_versions(state, module, checkpoint.module_versions)
    options = {"strict": False} if copy else {"strict": False, "assign": True}
    try:
        takes = inspect.signature(module.load_state_dict).parameters
        outcome = module.load_state_dict(
            state, **{key: each for key, each in options.items() if key in takes or not copy}
        )
    except Exception as error:
        _check_shapes(before, checkpoint, architecture)
        reason = " ".join(str(error).split())[:300] or first_line(error)
        raise InputError(f"{checkpoint.path}: does not load into {architecture} ({reason}). Check --arch.") from error
    restored = _restore_ties(module, ties, tensors)
    # A loader of the user's own may not say what it missed.
    missing, unexpected = outcome or (
        [] if "strict" not in takes else [key for key in before if key in module.state_dict() and key not in state],
        [],
    )
    missing = [key for key in missing if key not in restored and not key.endswith(_COUNTER)]
    if missing or unexpected:
        raise misfit(checkpoint, architecture, missing, unexpected)
    attributes = locate(module, tensors)
    _in_running_dtype(module, checkpoint)
    module.eval()
    module.requires_grad_(False)
    return _unchanged(module, tensors, attributes) if copy else attributes


def _in_running_dtype(module: nn.Module, checkpoint: Checkpoint) -> None:
    if running_dtype(checkpoint) == torch.float64:
        module.double()
    elif any(each.is_floating_point() and each.itemsize < 4 for each in named_tensors(module).values()):
        module.float()


def _extra_state(module: nn.Module, checkpoint: Checkpoint) -> dict[str, object]:
    """Under the module's keys, which may lack a wrapper's prefix."""
    found = {}
    for key in (key for key in module.state_dict() if key.endswith(EXTRA_STATE) and key not in checkpoint.stored):
        stored = [name for name in checkpoint.extra_state if f".{without_wrappers(name)}".endswith(f".{key}")]
        if stored:
            found[key] = checkpoint.extra_state[min(stored, key=len)]
            if any(isinstance(node, Inert) for _, node in walk(found[key])):
                raise InputError(
                    f"{checkpoint.path}: {key} holds an object, and building that could run code. "
                    "Have get_extra_state return plain values and tensors."
                )
    return found


def _unchanged(module: nn.Module, tensors: Mapping[str, Tensor], attributes: Mapping[str, str]) -> dict[str, str]:
    """Where the module holds the file's very values. Loading may have renamed a tensor, or changed it."""
    live = named_tensors(module)
    renamed = [path for path in live if path not in tensors]

    def holds(path: str, tensor: Tensor) -> bool:
        own = live[path]
        return own.shape == tensor.shape and bool(((own == tensor.to(own.dtype)) | own.isnan()).all())

    paths = {
        name: [path for path in ([attributes[name]] if name in attributes else renamed) if holds(path, tensor)]
        for name, tensor in tensors.items()
    }
    return {name: found[0] for name, found in paths.items() if len(found) == 1}


def locate(module: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Where each loaded tensor is in the module. Loading may have renamed it."""
    live = named_tensors(module)
    by_memory = {(tensor.data_ptr(), tensor.shape, tensor.stride()): path for path, tensor in live.items()}
    paths = {
        name: name if name in live else by_memory.get((tensor.data_ptr(), tensor.shape, tensor.stride()))
        for name, tensor in tensors.items()
    }
    return {name: path for name, path in paths.items() if path is not None}


def misfit(checkpoint: Checkpoint, architecture: str, missing: list[str], unexpected: list[str]) -> InputError:
    faults = [f"it lacks {listing(missing, 4)}"] * bool(missing)
    faults += [f"it has {listing(unexpected, 4)}, which the network does not"] * bool(unexpected)
    return InputError(
        f"{checkpoint.path}: does not fit {architecture}: {'; '.join(faults)}. "
        "Check --arch and --arch-arg; --weights PREFIX picks one model out of a larger one."
    )


def _check_shapes(own: Mapping[str, Tensor], checkpoint: Checkpoint, architecture: str) -> None:
    wrong = [
        f"{name} is {list(shape)} in the file and {list(own[name].shape)} in the network"
        for name, shape in checkpoint.shapes.items()
        if name in own and not nn.parameter.is_lazy(own[name]) and own[name].shape != shape and own[name].ndim
    ]
    if wrong:
        raise InputError(
            f"{checkpoint.path}: does not fit {architecture}: {listing(wrong, 2)}. "
            "Check --arch, and give its sizes with --arch-arg KEY=VALUE."
        )


def _ties(tensors: Mapping[str, Tensor]) -> list[list[str]]:
    groups: dict[int, list[str]] = {}
    for name, tensor in tensors.items():
        groups.setdefault(id(tensor), []).append(name)
    return [names for names in groups.values() if len(names) > 1]


def _restore_ties(module: nn.Module, ties: list[list[str]], loaded: Collection[str]) -> set[str]:
    """Assigning tensors unties them. As in an ordinary load, the last of a tie's names gives its value."""
    live, restored = named_tensors(module), set()
    for names in ties:
        if given := [name for name in names if name in loaded]:
            restored.update(names)
            for name in names:
                owner, _, leaf = name.rpartition(".")
                setattr(module.get_submodule(owner), leaf, live[given[-1]])
    return restored


def assemble(module: nn.Module, checkpoint: Checkpoint, architecture: str, source: str | None = None) -> Model:
    """A model from a network that is built already. `source` is the user's file that built it."""
    checkpoint = aligned(checkpoint, module.state_dict().keys())
    attributes = load_state(module, checkpoint, architecture, copy=source is not None)
    return Model(
        checkpoint,
        module,
        "eager",
        architecture,
        code_digest(module, set(attributes.values()), source),
        attributes,
        eager_signature(module),
        input_dtype=running_dtype(checkpoint),
        messages=checkpoint.messages,
    )
