"""Reading a pickle without running it.

No name in the pickle is imported or called. Each becomes a `Name`, and what would have been built from it becomes an
`Inert` record of how. Tensors become `PickledTensor`s, which say where their bytes are.
"""

import io
import pickle
import pickletools
import sys
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING  # the Python 2 names, which protocol 2 still writes
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import torch

from ic_tool.checkpoints.archive import LARGEST_DESCRIPTION
from ic_tool.checkpoints.stored import Region, StoredTensor

_PLAIN_BUILTINS = "bool bytearray bytes complex dict float frozenset getattr int list object range set slice str tuple"
# Calls that only make a value. They are not made either, but a file may hold them without being refused.
_HARMLESS_CALLS = frozenset(
    [f"builtins.{name}" for name in _PLAIN_BUILTINS.split()]
    + ["_codecs.encode", "_operator.getitem", "argparse.Namespace", "array._array_reconstructor", "array.array"]
    + ["copyreg._reconstructor", "functools.partial", "logging.getLogger", "numpy.dtype", "random.Random"]
    + ["re._compile", "torch.device", "torch.serialization._get_layout", "types.SimpleNamespace"]
)
_VALUE_MODULES = ("collections", "datetime", "decimal", "fractions", "pathlib", "pathlib._local", "uuid")
_HARMLESS_PREFIXES = (
    *("numpy.core.multiarray.", "numpy._core.multiarray.", "numpy.core.numeric._", "numpy._core.numeric._"),
    *("numpy.random._pickle.", "numpy.random.bit_generator.", "torch._utils._rebuild", "torch._tensor._rebuild"),
    "torch.jit._pickle.",
)


class PickledStorage(NamedTuple):
    key: str
    dtype: torch.dtype


class PickledTensor(NamedTuple):
    storage: PickledStorage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    is_parameter: bool = False

    def within(self, region: Region) -> StoredTensor:
        return StoredTensor(region, self.dtype, self.shape, self.strides, self.offset)


class Name(type):
    """Stands for a class or function. It is a type itself, because pickle makes instances only of types."""

    module: str
    name: str
    calls: list[str]  # shared by one pickle's names

    @property
    def full(cls) -> str:
        return f"{cls.module}.{cls.name}"

    def __call__(cls, *arguments: Any) -> Any:
        if cls.full in _BUILDERS:
            return _BUILDERS[cls.full](*arguments)
        if not _makes_a_value(cls):
            cls.calls.append(cls.full)
        made = Inert.__new__(cls, *arguments)  # type: ignore[arg-type]
        made.called = True
        return made


class Inert:
    """What a pickle says of an object: its maker, and all that it would be given."""

    maker: Name
    called: bool  # `maker(...)` rather than `maker.__new__(maker, ...)`
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    state: Any
    entries: dict[Any, Any]
    elements: list[Any]

    def __new__(cls, /, *arguments: Any, **keywords: Any) -> "Inert":
        made = object.__new__(Inert)
        vars(made).update(
            maker=cls, called=False, arguments=arguments, keywords=keywords, state=None, entries={}, elements=[]
        )
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, values: list[Any]) -> None:
        self.elements.extend(values)

    def __call__(self, *arguments: Any) -> "Inert":
        self.maker.calls.append(f"the result of {self.maker.full}")
        made = Inert.__new__(self.maker, self, *arguments)  # type: ignore[arg-type]
        made.called = True
        return made


class Pickle(NamedTuple):
    root: Any
    storages: Mapping[str, PickledStorage]
    calls: tuple[str, ...]  # what an ordinary load would run, beyond making values


def read_pickle(file: BinaryIO) -> Pickle:
    """The pickle that starts at the file's position, which is left at its end."""
    start = file.tell()
    # Python's unpickler allocates whatever a length or a memo index claims, so check those first.
    for count, (operation, argument, _) in enumerate(pickletools.genops(file)):
        if operation.name.endswith("PUT") and isinstance(argument, int) and argument > count + 1:
            raise ValueError("the pickle refers past its own end")
        if operation.name == "FRAME" and isinstance(argument, int) and argument > LARGEST_DESCRIPTION:
            raise ValueError(f"the pickle claims a frame of {argument:,} bytes")
    size = file.tell() - start
    file.seek(start)
    reader = _Reader(file.read(size))
    return Pickle(reader.load(), reader.storages, tuple(dict.fromkeys(reader.calls)))


def children(node: Any) -> Iterator[tuple[str, Any]]:
    """The keys, indices or attributes of a container or an inert object."""
    if isinstance(node, dict):
        yield from ((str(key), value) for key, value in dict.items(node) if isinstance(key, str | int))
    elif type(node) in (list, tuple):
        yield from ((str(index), value) for index, value in enumerate(node))
    elif isinstance(node, Inert):
        for part in (node.entries, node.elements, node.state, node.arguments):
            yield from children(part)


def walk(root: Any) -> Iterator[tuple[str, Any]]:
    """Every tensor and container with its dotted path, the shallowest first. A container comes only once."""
    seen = {id(root)}
    queue = [("", root)]
    for path, node in queue:
        yield path, node
        for key, child in children(node):
            is_container = isinstance(child, dict | Inert) or type(child) in (list, tuple)
            if isinstance(child, PickledTensor) or (is_container and id(child) not in seen):
                seen.add(id(child))
                queue.append((f"{path}.{key}"[-1000:] if path else key, child))


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="latin1")  # any Python 2 string decodes as this
        self.storages: dict[str, PickledStorage] = {}
        self.calls: list[str] = []

    def find_class(self, module: str, name: str) -> Name:
        module, name = NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name))
        return Name("Named", (Inert,), {"module": module, "name": name, "calls": self.calls})

    def persistent_load(self, identity: Any) -> Any:
        if identity[0] == "module":  # the legacy layout stores a class with its source
            return identity[1]
        _, kind, key, _device, _elements, *view = identity
        if any(view):
            raise ValueError("it holds views of storages, which torch stopped writing in version 0.4")
        dtype = torch.uint8 if kind.name == "UntypedStorage" else torch.serialization.StorageType(kind.name).dtype
        self.storages.setdefault(str(key), PickledStorage(str(key), dtype))
        return PickledStorage(str(key), dtype)


def _makes_a_value(name: Name) -> bool:
    if name.full in _HARMLESS_CALLS or name.full.startswith(_HARMLESS_PREFIXES):
        return True
    if name.module in _VALUE_MODULES:
        return name.name.isalpha()  # a class, and not a method such as Path.unlink
    # Enumerations and dict subclasses are pickled as calls of their class.
    is_class = name.name.rpartition(".")[2].lstrip("_")[:1].isupper()
    return is_class and name.module.partition(".")[0] not in sys.stdlib_module_names


def _tensor(storage: PickledStorage, offset: int, shape: Any, strides: Any, *_: Any) -> PickledTensor:
    return PickledTensor(storage, offset, tuple(shape), tuple(strides), storage.dtype)


def _tensor_with_dtype(*arguments: Any) -> PickledTensor:
    dtype = vars(torch).get(arguments[6].name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"a tensor has the unknown dtype {arguments[6].name}")
    return _tensor(*arguments)._replace(dtype=dtype)


def _parameter(tensor: Any, *_: Any) -> Any:
    return tensor._replace(is_parameter=True) if isinstance(tensor, PickledTensor) else tensor


_BUILDERS: Mapping[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_with_dtype,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, _type, arguments, _state: rebuild(*arguments),
}
