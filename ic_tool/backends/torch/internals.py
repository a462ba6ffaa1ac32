"""Every private interface of torch that ictool calls. Each has a test, which a new torch must pass."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.jit._fuser import optimized_execution
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_structure, treespec_dumps

Operation = OpOverload


class Interception(TorchDispatchMode):
    """Under `torch.inference_mode()` this sees whole `linear`, `conv2d` and `dropout` calls."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation imports dynamo, which takes over a second

    def __torch_dispatch__(
        self, func: Operation, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return self.handle(func, args, kwargs or {})

    def handle(self, operation: Operation, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        raise NotImplementedError


def full_name(operation: Operation) -> str:
    """Such as `relu_`, whichever of its overloads this is."""
    return str(operation.overloadpacket.__name__)


def unoptimised() -> AbstractContextManager[object]:
    """TorchScript's optimiser would fuse away the calls that are intercepted, and change the rounding."""
    context: AbstractContextManager[object] = optimized_execution(False)
    return context


def script_methods(module: Any) -> dict[str, Any]:
    return {name: module._c._get_method(name) for name in module._c._method_names()}


def script_class(module: Any) -> str:
    return str(module._c._type().qualified_name())


def argument_names(node: Any) -> list[str]:
    """Of a node in a TorchScript graph."""
    return [each.name for each in torch._C.parse_schema(node.schema()).arguments]


def script_function(module: Any, graph: Any) -> Callable[..., object]:
    """Runs a changed copy of the module's graph."""
    return partial(torch._C._create_function_from_graph("features", graph), module._c)


def with_versions(state: Mapping[str, object], module: nn.Module, versions: Mapping[str, int]) -> None:
    """Layers read older layouts of a state dict by these, and MNASNet loads nothing without its own."""
    vars(state)["_metadata"] = {name: {"version": each} for name, each in {**versions, "": module._version}.items()}


def uncompiled(module: nn.Module) -> nn.Module | None:
    """What `torch.compile` has wrapped, if it has."""
    return getattr(module, "_orig_mod", None)


def one_positional_argument() -> str:
    """As an exported program describes its inputs."""
    return treespec_dumps(tree_structure(((0,), {})))


def deserialise_program(description: Mapping[str, Any], state: dict[str, Tensor], constants: dict[str, Tensor]) -> Any:
    from torch._export.serde import schema, serialize

    program = serialize._dict_to_dataclass(schema.ExportedProgram, description)
    return serialize.ExportedProgramDeserializer().deserialize(program, state, constants, b"")


def drop_tensor_assertions(module: Any) -> None:
    """They would hold an exported program to the dtype and the device that it was exported with."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default):
        module.graph.erase_node(node)
    module.recompile()
