"""Bringing a whole pickled module to life, from classes that are known to be safe."""

import importlib
import re
import sys
from collections import OrderedDict
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from ic_tool.backends.torch.code_digest import code_digest
from ic_tool.backends.torch.model import Model, UnknownArchitectureError, named_tensors, running_dtype
from ic_tool.backends.torch.signatures import eager_signature
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.pickled_module import PickledModule, is_module, unwrapped
from ic_tool.checkpoints.pickles import Inert, Name, PickledTensor
from ic_tool.core.errors import InputError, first_line
from ic_tool.core.user_code import import_extra
from ic_tool.integrations.timm import with_timm_settings

_LAYER_LIBRARIES = (
    *("torch.nn.modules.", "torch.nn.utils.", "torchvision.models.", "torchvision.ops."),
    *("timm.models.", "timm.layers.", "ic_tool.models.", "ic_tool.networks."),
)
_FUNCTION_LIBRARIES = ("torch.nn.functional", "torch._C._nn")
_ACTIVATIONS = ("relu", "relu_", "sigmoid", "tanh", "softmax", "log_softmax")
# Making one of these runs nothing that the file chooses.
_VALUES = frozenset(
    [f"builtins.{name}" for name in ("set", "frozenset", "slice", "range", "complex", "list", "dict", "tuple")]
    + ["argparse.Namespace", "collections.OrderedDict", "collections.defaultdict", "functools.partial"]
    + ["_codecs.encode", "torch.Size", "torch.device", "types.SimpleNamespace"]
    + ["torch.nn.utils.weight_norm.WeightNorm", "torch.nn.utils.spectral_norm.SpectralNorm"]
    + [f"torch.nn.utils.spectral_norm.SpectralNorm{hook}" for hook in ("StateDictHook", "LoadStateDictPreHook")]
    + ["torch.nn.modules.module._WrappedHook", "timm.layers.format.Format"]
)


def unpickle_module(checkpoint: Checkpoint, pickled: PickledModule, user_code: ModuleType | None, trust: bool) -> Model:
    """`user_code` is the file that --arch names, whose classes may be used too."""
    try:
        module = _Reviver(checkpoint, pickled, user_code, trust).unpickle_module(pickled.root)
        module.eval().requires_grad_(False)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{checkpoint.path}: its pickled {pickled.root.maker.name} cannot be rebuilt ({first_line(error)}). "
            "Save its state dict instead, and name the network with --arch."
        ) from error
    attributes = {name: name for name in named_tensors(module) if name in checkpoint.stored}
    model = Model(
        checkpoint,
        module,
        "eager",
        pickled.root.maker.name,
        code_digest(module, attributes, user_code.__file__ if user_code else None),
        attributes,
        eager_signature(module),
        input_dtype=running_dtype(checkpoint),
        messages=checkpoint.messages,
    )
    return with_timm_settings(model) if hasattr(module, "pretrained_cfg") else model


class _Reviver:
    def __init__(self, checkpoint: Checkpoint, pickled: PickledModule, user_code: ModuleType | None, trust: bool):
        self._path, self._dtype = checkpoint.path, running_dtype(checkpoint)
        self._pickled, self._user_code, self._trust = pickled, user_code, trust
        self._made: dict[object, Any] = {}

    def unpickle_module(self, node: Any) -> Any:
        key = node if isinstance(node, PickledTensor) else id(node)
        if key not in self._made:
            self._made[key] = self._make(node)
        return self._made[key]

    def _make(self, node: Any) -> Any:
        if isinstance(node, PickledTensor):
            stored = node.within(self._pickled.region(node.storage.key))
            is_narrow = node.dtype.is_floating_point and node.dtype.itemsize < 4
            tensor = stored.read().to(self._dtype) if is_narrow else stored.view()
            return nn.Parameter(tensor, requires_grad=False) if node.is_parameter else tensor
        if isinstance(node, Name):
            return self._resolve(node)
        if is_module(node) and unwrapped(node) is not node:
            return self.unpickle_module(unwrapped(node))
        if isinstance(node, Inert):
            return self._make_object(node)
        if type(node) in (dict, OrderedDict):
            return type(node)(
                (self.unpickle_module(key), self.unpickle_module(value)) for key, value in type(node).items(node)
            )
        return type(node)(map(self.unpickle_module, node)) if type(node) in (list, tuple, set, frozenset) else node

    def _make_object(self, node: Inert) -> Any:
        if node.maker.full == "builtins.getattr" and not self._trust:
            return self._attribute(*node.arguments)
        if node.maker.module in ("numpy.core.multiarray", "numpy._core.multiarray") and not self._trust:
            return self._numbers(node)
        maker, arguments = self._resolve(node.maker), [self.unpickle_module(each) for each in node.arguments]
        if not node.called:
            made = maker.__new__(maker, *arguments, **self.unpickle_module(node.keywords))
        elif self._trust or maker is Path or node.maker.full in _VALUES or self._from_user_code(node.maker) is not None:
            made = maker(*arguments)
        else:
            raise self._refusal(node.maker.full)
        self._made[id(node)] = made  # its state may lead back to it
        for element in node.elements:
            made.append(self.unpickle_module(element))
        for key, value in node.entries.items():
            made[self.unpickle_module(key)] = self.unpickle_module(value)
        if node.state is not None:
            _set_state(made, self.unpickle_module(node.state))
        return made

    def _numbers(self, node: Inert) -> Any:
        """Read from their bytes: numpy's own unpickling can be made to take those for pointers."""
        if node.maker.name == "scalar":
            (kind, data), shape, is_fortran = node.arguments, (), False
        else:
            _, shape, kind, is_fortran, data = node.state
        if not re.fullmatch(r"[biuf]\d", kind.arguments[0]):
            raise self._refusal(f"a numpy array of {kind.arguments[0]}")
        values = np.frombuffer(self.unpickle_module(data), np.dtype(kind.arguments[0]).newbyteorder(kind.state[1]))
        return values.reshape(shape, order="F" if is_fortran else "C").copy()[()]

    def _attribute(self, owner: Any, name: Any) -> Any:
        """How `torch.relu` and the members of enumerations are pickled."""
        if isinstance(owner, Name) and owner.full == "torch._C._VariableFunctionsClass" and name in _ACTIVATIONS:
            return getattr(torch, name)
        found = self.unpickle_module(owner)
        if isinstance(found, type) and name in getattr(found, "__members__", ()):
            return getattr(found, name)
        raise self._refusal(f"the attribute {name}")

    def _resolve(self, name: Name) -> Any:
        if name.module.startswith("pathlib") and name.name in ("PosixPath", "WindowsPath"):
            return Path  # neither can be made on the other's system
        if (own := self._from_user_code(name)) is not None:
            return own
        in_a_library = f"{name.module}.".startswith(_LAYER_LIBRARIES)
        if name.module.startswith("timm."):
            import_extra("timm", str(self._path))
        if self._trust or name.full in _VALUES:
            return self._import(name)
        if "." not in name.name and (in_a_library or name.module in (*_FUNCTION_LIBRARIES, "torch")):
            found = self._import(name)
            is_layer = in_a_library and isinstance(found, type) and issubclass(found, nn.Module)
            is_function = getattr(found, "__module__", None) in _FUNCTION_LIBRARIES and not name.name.startswith("_")
            if is_layer or is_function or isinstance(found, torch.dtype):
                return found
        raise self._refusal(name.full)

    def _from_user_code(self, name: Name) -> Any:
        """A class of the user's own, wherever it was when the module was pickled."""
        if self._user_code is None or self._user_code.__file__ is None:
            return None
        folder = Path(self._user_code.__file__).resolve().parent
        library = name.module.partition(".")[0]
        if library in (*sys.stdlib_module_names, "torch", "torchvision", "timm", "numpy") and library != "__main__":
            return None
        for namespace in (sys.modules.get(name.module), self._user_code):
            found = getattr(namespace, name.name, None)
            source = getattr(sys.modules.get(getattr(found, "__module__", "")), "__file__", None)
            if source and Path(source).resolve().is_relative_to(folder):
                installed = "site-packages" in Path(source).resolve().relative_to(folder).parts
                if not installed and (isinstance(found, type) or self._trust):
                    return found
        return None

    def _import(self, name: Name) -> Any:
        if self._trust and str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            return reduce(getattr, name.name.split("."), importlib.import_module(name.module))
        except (ImportError, AttributeError) as error:
            raise UnknownArchitectureError(
                f"{self._path}: is a pickled module that needs {name.full}, which cannot be imported. "
                f"Give the file that defines it: --arch file.py:{self._pickled.root.maker.name}."
            ) from error

    def _refusal(self, needed: str) -> InputError:
        return UnknownArchitectureError(
            f"{self._path}: is a pickled module, and loading it would run the code of {needed}. Give the file that "
            f"defines the model (--arch file.py:{self._pickled.root.maker.name}), or, if you trust it, add --trust."
        )


def _set_state(made: Any, state: Any) -> None:
    if hasattr(made, "__setstate__"):
        made.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    for name, value in {**(attributes or {}), **(slots or {})}.items():
        object.__setattr__(made, name, value)
