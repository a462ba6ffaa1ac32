"""What the user says of how rows relate, of production, and of how the model was trained. Free of torch."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from ic_tool.core.errors import InputError, suggestion

ALWAYS_IGNORED = -100  # as in torch's losses
ESTIMATE, AS_THE_ROWS = "estimate", "rows"  # priors
NO_GROUP = "none"
CLASSIFIER_LOSSES = ("log", "brier")
_LOSSES = (*CLASSIFIER_LOSSES, "squared", "absolute", "quantile", "gaussian")
_ROUNDING = 0.0101  # three shares of 0.33 are meant to sum to 1


@dataclass(frozen=True)
class RowColumns:
    """The columns that describe a row, and are no input of the model."""

    group: str | None = None
    time: str | None = None
    sample_weight: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in (self.group, self.time, self.sample_weight) if name)


@dataclass(frozen=True)
class Deployment(RowColumns):
    """None is a setting that was left open."""

    prior: tuple[float, ...] | str | None = None  # shares, ESTIMATE or AS_THE_ROWS
    threshold: float | None = None
    decide: str | None = None  # as `parse_decision` takes it
    loss: str | None = None  # as `parse_loss` takes it
    target_transform: str | None = None
    ignore: tuple[int, ...] | None = None  # labels that stand for none

    def over(self, other: "Deployment") -> "Deployment":
        """With what is open here taken from the other."""
        names = [each.name for each in fields(self) if getattr(self, each.name) is None]
        return replace(self, **{name: getattr(other, name) for name in names})


@dataclass(frozen=True)
class Columns:
    """What a spec's keys of these names say. None is a setting that was left open."""

    target: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    text: tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None
    encoding: str | None = None  # as in Source; only a calibration's record has one

    def over(self, other: "Columns") -> "Columns":
        """With what is open here taken from the other. Features and text each say what the input is."""
        inputs = self if self.features or self.text else other
        return Columns(
            self.target or other.target,
            inputs.features,
            inputs.text,
            self.classes or other.classes,
            self.encoding or other.encoding,
        )


@dataclass(frozen=True)
class TrainedLoss:
    name: str = "squared"
    levels: tuple[float, ...] = ()  # of the quantiles, one for each output

    def __str__(self) -> str:
        return f"{self.name}:{','.join(map(str, self.levels))}" if self.levels else self.name


def parse_loss(text: str) -> TrainedLoss:
    name, colon, rest = (part.strip() for part in text.lower().partition(":"))
    if name not in _LOSSES:
        raise InputError(f'--loss "{text}": is not known. {suggestion(name, _LOSSES)}')
    if name != "quantile":
        if colon:
            raise InputError(f'--loss "{text}": only quantile takes levels. Write --loss {name}.')
        return TrainedLoss(name)
    levels = _fractions(rest)
    if not levels or not all(0 < level < 1 for level in levels) or len(set(levels)) < len(levels):
        raise InputError(
            f'--loss "{text}": give the level of each output, in the model\'s order, each once and between 0 and 1, '
            "as in quantile:0.1,0.5,0.9."
        )
    return TrainedLoss(name, levels)


def parse_prior(prior: str | float | Sequence[float | str]) -> tuple[float, ...] | str:
    """One share is the positive class's, and becomes two."""
    text = ",".join(map(str, prior)) if isinstance(prior, list | tuple) else str(prior)
    if (word := text.strip().lower()) in (ESTIMATE, AS_THE_ROWS, "none"):
        return ESTIMATE if word == ESTIMATE else AS_THE_ROWS
    place, shares = f'--prior "{text[:60]}"', _fractions(text)
    if not shares or not all(0 < share < 1 for share in shares):
        raise InputError(
            f"{place}: give the positive class's share, as in 0.03; or one share for each class, as in 0.7,0.2,0.1; "
            "or rows, or estimate. Each share must be above 0 and below 1, with a decimal point."
        )
    if len(shares) == 1:
        return 1 - shares[0], shares[0]
    if abs((total := math.fsum(shares)) - 1) > _ROUNDING:
        raise InputError(f"{place}: the shares sum to {total:.4g}, not 1. Give one for each class.")
    return tuple(share / total for share in shares)


def parse_ignore(labels: str | int | Sequence[int | str]) -> tuple[int, ...]:
    text = ",".join(map(str, labels)) if isinstance(labels, list | tuple) else str(labels)
    if text.strip().lower() == "none":
        return ()
    numbers = _fractions(text.replace("−", "-"))
    if not numbers or not all(each.is_integer() and abs(each) < 2**31 for each in numbers):
        raise InputError(f'--ignore "{text[:60]}": give the number that marks a missing label, as in 255 or -1,255.')
    return tuple(map(int, numbers))


def _fractions(text: str) -> tuple[float, ...]:
    """Empty unless each part is a number or a percentage."""
    parts = re.split(r"\s*[,;]\s*|\s+(?!%)", text.strip(" []()"))
    try:
        return tuple(float(part.removesuffix("%")) / (100 if part.endswith("%") else 1) for part in parts)
    except ValueError:
        return ()
