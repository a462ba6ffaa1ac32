"""One file a refit, each with a function `problem`. This table is free of torch, for the command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

AUTO, TEMPERATURE = "auto", "T"


@dataclass(frozen=True)
class Method:
    mode: str  # as the user names it
    label: str  # in reports
    file: str
    on_training_rows: bool = True  # else on the validation rows, by cross-validation
    for_classes: bool = True
    for_regression: bool = True
    penalised: bool = True
    most_outputs: int | None = None

    @property
    def module(self) -> ModuleType:
        return import_module(f"{__name__}.{self.file}")

    def suits(self, has_classes: bool) -> bool:
        return self.for_classes if has_classes else self.for_regression


# From the simplest up.
_TABLE = (
    Method("linear", "linear", "per_output", for_classes=False, penalised=False),
    Method("vector", "vector", "per_output", on_training_rows=False, for_regression=False),
    Method("matrix", "matrix", "matrix", on_training_rows=False, for_regression=False, most_outputs=4200),
    Method("A", "IC-A", "per_feature"),
    Method("O", "IC-O", "whole_head"),
)
METHODS = {method.mode: method for method in _TABLE}
MODES = tuple(dict.fromkeys((AUTO, "O", "A", TEMPERATURE, "vector", "matrix", *METHODS)))  # as `inspect` lists them


def narrowest_mode(methods: Sequence[Method]) -> str:
    """That holds a sum of their corrections."""
    modes = {each.mode for each in methods} or {TEMPERATURE}
    return modes.pop() if len(modes) == 1 else "matrix" if modes == {"vector", "matrix"} else "O"


def modes_for(has_classes: bool) -> list[str]:
    return [
        each for each in MODES if (METHODS[each].suits(has_classes) if each in METHODS else has_classes or each == AUTO)
    ]
