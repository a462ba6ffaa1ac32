"""Seeing, and altering, the operations of any model: eager, scripted, traced, frozen or exported."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from torch import Tensor

from ic_tool.backends.torch.internals import Interception, Operation, full_name

Identity: TypeAlias = tuple[int, tuple[int, ...]]


def identity(tensor: Tensor) -> Identity:
    """Tells a model's tensor from all others, whichever Python object stands for it."""
    return tensor.data_ptr(), tuple(tensor.shape)


def is_plain(value: object) -> bool:
    """Sparse, nested and packed tensors have no single block of memory to be known by."""
    return isinstance(value, Tensor) and str(value.layout) == "torch.strided" and not value.is_nested


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from tensors_in(each)


def map_tensors(change: Callable[[Tensor], object], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map_tensors(change, each) for each in value)
    return change(value) if isinstance(value, Tensor) else value


def operation_name(operation: Operation) -> str:
    """`relu_`, `relu` and `_softmax` lose their underscores: in place or private, the arithmetic is the same."""
    return full_name(operation).strip("_")


class Substitution(Interception):
    """Runs a model as if some of its tensors held other values, and writes to none of them."""

    def __init__(
        self,
        replacements: Sequence[tuple[Tensor, Tensor]],
        watch: Callable[[str, Sequence[Any]], None] | None = None,
    ) -> None:
        super().__init__()
        self._replacements = {identity(live): (live.stride(), value.to(live)) for live, value in replacements}
        self._watch = watch

    def handle(self, operation: Operation, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if self._watch:
            self._watch(operation_name(operation), arguments)
        return operation(*map(self._replace, arguments), **keywords)

    def _replace(self, argument: Any) -> Any:
        if is_plain(argument) and (found := self._replacements.get(identity(argument))):
            stride, value = found
            return value if argument.stride() == stride else argument
        return argument
