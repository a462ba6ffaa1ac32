"""A plain stack of layers under a head, which is the shape of all the papers' own networks."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

from torch import nn

from ic_tool.models.concrete_dropout import ConcreteDropout


def stack(layers: Sequence[nn.Module], *, concrete: bool) -> nn.Sequential:
    """The last layer becomes `head`, and the others `hidden`."""
    *hidden, head = _with_learned_rates(layers) if concrete else layers
    return nn.Sequential(OrderedDict(hidden=nn.Sequential(*hidden), head=head))


def _with_learned_rates(layers: Sequence[nn.Module]) -> Iterator[nn.Module]:
    """Each fixed Dropout gives way to Concrete Dropout around the next layer that has weights."""
    follows_dropout = False
    for layer in layers:
        if isinstance(layer, nn.Dropout):
            follows_dropout = True
        elif follows_dropout and isinstance(layer, nn.Linear | nn.Conv2d):
            follows_dropout = False
            yield ConcreteDropout(layer)
        else:
            yield layer
