"""Tensors that another runtime has computed. A trace cannot see how, so they carry what is known of that."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ic_tool.core.choices import Activation

_MARK = "_ictool_foreign"


@dataclass(frozen=True)
class Foreign:
    limit: str  # why no head can be changed, should an output come from it
    activation: Activation = Activation.NONE  # that its values have been through, where that is known
    outputs: int | None = None  # of the last layer on the way to it
    class_axis: int | None = None  # where that layer's outputs lie: 1 or -1
    is_embedding: bool = False  # an output, from which a layer makes another


def marked(tensor: Tensor, foreign: Foreign, sources: Sequence[Tensor]) -> Tensor:
    setattr(tensor, _MARK, (foreign, sources))
    return tensor


def take_mark(tensor: Tensor) -> tuple[Foreign, Sequence[Tensor]] | None:
    mark: tuple[Foreign, Sequence[Tensor]] | None = vars(tensor).pop(_MARK, None)
    return mark
