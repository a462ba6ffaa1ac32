"""Importing `file.py:callable` and `package.module:callable`."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from ic_tool.core.errors import InputError, first_line, suggestion


@dataclass(frozen=True)
class UserCallable:
    call: Callable[..., Any]
    module: ModuleType
    digest: str  # of the source file


def load_callable(reference: str) -> UserCallable:
    location, _, name = reference.rpartition(":")
    try:
        module = _import_file(Path(location)) if location.endswith(".py") else _import_module(location)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{location}: importing it raised {type(error).__name__}: {first_line(error)}. "
            "Fix it, and keep script code under `if __name__ == '__main__':`."
        ) from error
    if not callable(call := getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise InputError(f'{location}: has no class or function "{name}". {suggestion(name, known)}')
    source = Path(module.__file__).read_bytes() if module.__file__ else b""
    return UserCallable(call, module, hashlib.sha256(source).hexdigest())


@contextmanager
def blaming(place: str, remedy: str) -> Iterator[None]:
    """Around the user's code, which may raise anything."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{place}: reading raised {type(error).__name__}: {first_line(error)}. {remedy}") from error


def _import_module(name: str) -> ModuleType:
    _search_also(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Give its path, then a colon and the callable's name.")
    _search_also(path.resolve().parent)
    name = f"_ictool_user_{path.stem}_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]}"
    specification = importlib.util.spec_from_file_location(name, path)
    assert specification is not None
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    # Compiled from source: Python's bytecode cache misses an edit made within the same second.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def _search_also(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def import_extra(library: str, needed_for: str, packages: str = "") -> ModuleType:
    try:
        return importlib.import_module(library)
    except ImportError as error:
        raise InputError(
            f"{needed_for}: needs {library}, which cannot be imported ({first_line(error)}). "
            f"Install it: pip install {packages or library.partition('.')[0]}"
        ) from error
