"""A digest of all that decides what an eager module computes, apart from the checkpoint's tensors."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Collection, Iterator
from enum import Enum
from functools import partial
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType

import torch
from torch import Tensor, nn

from ic_tool.backends.torch.model import named_tensors

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def code_digest(module: nn.Module, loaded: Collection[str], source: str | None = None, settings: str = "") -> str:
    """`loaded` are the tensors that came from the checkpoint; `source` is the user's file, if one built the module."""
    digest = hashlib.sha256(settings.encode())
    libraries: set[str] = set()
    for path, layer in module.named_modules():
        libraries.update(kind.__module__ for kind in type(layer).__mro__)
        own = {
            name: value for name, value in vars(layer).items() if name not in ("_parameters", "_buffers", "_modules")
        }
        digest.update(f"{path} {type(layer).__qualname__} {_describe(own)}".encode())
    digest.update(_describe({key: each for key, each in named_tensors(module).items() if key not in loaded}).encode())
    for package in sorted({name.partition(".")[0] for name in libraries}):
        digest.update(str(getattr(sys.modules.get(package), "__version__", "")).encode())
    files = {source, *(getattr(sys.modules.get(name), "__file__", None) for name in libraries)}
    for content in sorted(file.read_bytes() for file in _with_imports({Path(file) for file in files if file})):
        digest.update(content)
    return digest.hexdigest()


def _describe(value: object, depth: int = 0) -> str:
    """Like repr, but with no address in it, so that it is the same in every run."""
    if value is None or isinstance(value, bool | int | float | str | bytes | Enum | torch.dtype):
        return repr(value)
    if isinstance(value, Tensor):
        return _describe_tensor(value)
    if isinstance(value, type | FunctionType | BuiltinFunctionType | MethodType):
        return value.__qualname__
    if depth < 4 and not isinstance(value, nn.Module):
        return f"{type(value).__qualname__}({', '.join(_parts(value, depth + 1))})"
    return type(value).__qualname__


def _describe_tensor(tensor: Tensor) -> str:
    # A parameter is a weight, and so is what weight normalisation derives from one.
    if isinstance(tensor, nn.Parameter) or tensor.grad_fn is not None or tensor.is_meta or tensor.is_quantized:
        return "weights"
    values = tensor.detach().to_dense().cpu().contiguous().reshape(-1).view(torch.uint8)
    return f"{tensor.dtype} {tuple(tensor.shape)} {hashlib.sha256(values.numpy().tobytes()).hexdigest()}"


def _parts(value: object, depth: int) -> list[str]:
    if isinstance(value, dict):
        # Hooks are kept under numbers that count up through the process, and a path says only where the model lies.
        return [
            f"{key if isinstance(key, str) else ''}={_describe(each, depth)}"
            for key, each in value.items()
            if key not in ("name_or_path", "_name_or_path", "pretrained_cfg", "default_cfg")
        ]
    if isinstance(value, list | tuple):
        return [_describe(each, depth) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(_describe(each, depth) for each in value)
    if isinstance(value, partial):
        return _parts((value.func, value.args, value.keywords), depth)
    if type(value).__module__ == "numpy" and hasattr(value, "tobytes"):
        return [hashlib.sha256(value.tobytes()).hexdigest()]
    return _parts(getattr(value, "__dict__", {}), depth)


def _with_imports(files: set[Path]) -> list[Path]:
    """Those files, and the files that they import. An installed library is known by its version instead."""
    found = [file for file in files if file.is_file()]
    for file in found:
        if file.suffix == ".py" and not _is_installed(file):
            found.extend({each for each in _imports(file) if each not in found and not _is_installed(each)})
    return found


def _imports(file: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names, roots = [alias.name for alias in node.names], [file.parent, *map(Path, sys.path)]
        elif isinstance(node, ast.ImportFrom):
            names = [node.module or "", *(f"{node.module or ''}.{alias.name}" for alias in node.names)]
            roots = list(file.parents[node.level - 1 : node.level]) if node.level else list(map(Path, sys.path))
        else:
            continue
        stems = [root.joinpath(*name.split(".")) for root in roots for name in names]
        candidates = [path for stem in stems for path in (Path(f"{stem}.py"), stem / "__init__.py")]
        yield from (path.resolve() for path in candidates if path.is_file())


def _is_installed(file: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(file.parts)) or file.is_relative_to(_STANDARD_LIBRARY)
