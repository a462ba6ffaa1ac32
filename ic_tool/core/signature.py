"""The arguments that a model's `forward` takes, and matching a batch to them."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ic_tool.core.errors import listing
from ic_tool.core.preprocessing import FIRST_PIECES, TOKEN_COUNTS, TOKEN_INPUTS, Inputs, Key, by_key


@dataclass(frozen=True)
class Signature:
    names: tuple[str, ...] = ("x",)
    required: frozenset[str] = frozenset()
    positional: int = 1  # how many may be given in order
    takes_any_name: bool = False  # **kwargs
    optional_inputs: tuple[str, ...] = ()  # those that seem to be tensors, which production may or may not give

    @staticmethod
    def union(signatures: Sequence["Signature"]) -> "Signature":
        """What at least one of the models takes."""
        names = tuple(dict.fromkeys(name for each in signatures for name in each.names))
        positional = max(each.positional for each in signatures)
        required = frozenset(name for each in signatures for name in each.required)
        return Signature(names, required, positional, any(each.takes_any_name for each in signatures))

    def takes(self, name: str) -> bool:
        return name in self.names or self.takes_any_name

    def has_room(self, inputs: int) -> bool:
        return self.takes_any_name or len(self.names) > inputs

    def bind(self, inputs: Inputs) -> dict[Key, Tensor]:
        """Those that this model takes: by position as far as there is no gap, then by name.

        Raises TypeError, as the call itself would, if a required one is missing.
        """
        given = by_key(inputs)
        given.pop(TOKEN_COUNTS, None)
        given.pop(FIRST_PIECES, None)
        order = [*self.names[: self.positional], *[None] * (len(given) - len(self.names))][: self.positional]
        if 0 not in given and order and order[0] not in given and (first := self._for_first(given)):
            given[0] = given.pop(first)
        bound: dict[Key, Tensor] = {}
        for place, name in enumerate(order):
            if (key := place if place in given else name) is None or key not in given:
                break
            bound[place] = given.pop(key)
        if 0 in given and self.names:  # exported as a keyword argument
            given[self.names[0]] = given.pop(0)
        filled = self.names[: min(len(bound), self.positional)]
        bound |= {key: each for key, each in given.items() if isinstance(key, str) and self.takes(key)}
        if missing := [name for name in self.names if name in self.required and name not in (*filled, *bound)]:
            raise TypeError(f"it takes {listing(self.names)}, and the data gives nothing for {listing(missing)}")
        return bound

    def unfilled(self, inputs: Inputs) -> list[str]:
        bound = self.bind(inputs)
        return [name for name in self.optional_inputs if name not in bound and self.names.index(name) not in bound]

    def _for_first(self, given: dict[Key, Tensor]) -> Key | None:
        """Token ids, or the one input that has no place, go first whatever the model calls that argument."""
        if self.takes_any_name and not self.required:
            return None
        spare = [key for key in given if key not in self.names]
        return TOKEN_INPUTS[0] if TOKEN_INPUTS[0] in spare else spare[0] if len(spare) == 1 else None
