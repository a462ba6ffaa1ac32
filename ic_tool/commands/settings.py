"""Every setting, under its flag's name. This is also the schema of `ictool.yaml`. Free of torch."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from ic_tool.commands import notation
from ic_tool.core.choices import EnsembleLoss, Exif, FitSplit, Interpolation, ScoreKind, Solver, Split, Task
from ic_tool.core.deployment import parse_ignore, parse_loss, parse_prior
from ic_tool.core.errors import InputError, suggestion
from ic_tool.core.messages import Doubt
from ic_tool.fit.methods import MODES

Names = int | str | tuple[bool | int | float | str, ...] | None  # several in one text have commas between them
_CHOICES: dict[str, Iterable[str]] = {
    "scores": ScoreKind,
    "task": Task,
    "interpolation": Interpolation,
    "exif": Exif,
    "mode": MODES,
    "fit_split": FitSplit,
    "solver": Solver,
    "ensemble_loss": EnsembleLoss,
    "split": Split,
}
_NOTATIONS: dict[str, Callable[[Any], object]] = {
    "arch_arg": lambda texts: list(map(notation.parse_argument, texts)),
    "input_shape": notation.parse_shape,
    "normalize": notation.parse_normalisation,
    "resize": partial(notation.parse_size, "--resize"),
    "crop": partial(notation.parse_size, "--crop"),
    "max_memory": partial(notation.parse_bytes, "--max-memory"),
    "cache_size": partial(notation.parse_bytes, "--cache-size"),
    "mc_dropout": notation.parse_passes,
    "prior": parse_prior,
    "loss": parse_loss,
    "ignore": parse_ignore,
}
_RANGES = {
    "batch_size": (1, 2**31),
    "max_length": (1, 2**20),
    "workers": (0, 256),
    "limit": (1, math.inf),
    "seed": (0, 2**32 - 1),
    "l2": (0, 1e30),
    "epochs": (1, 100_000),
    "lr": (1e-30, 1e30),
    "sgd_batch_size": (1, 2**31),
    "bins": (1, 1000),
    "examples": (0, 100),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A command reads those that concern it. `ictool COMMAND --help` explains each."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    # The model
    scores: ScoreKind | str | None = None
    arch: str | None = None
    arch_arg: tuple[str, ...] = ()
    weights: str | None = None
    head: str | None = None
    task: Task | str | None = None
    input_shape: int | str | None = None
    # Tables and labels
    target: Names = None
    features: Names = None
    text: Names = None
    classes: Names = None
    # Images
    normalize: str | None = None
    resize: int | str | None = None
    crop: int | str | None = None
    interpolation: Interpolation | str | None = None

    exif: Exif | str | None = None
    # Text
    tokenizer: Path | str | None = None
    max_length: int | None = None
    # The deployment
    group: str | None = None
    time: str | None = None
    sample_weight: str | None = None
    prior: float | str | tuple[float, ...] | None = None
    unlabeled: Path | str | None = None
    threshold: float | None = None
    loss: str | None = None
    ignore: int | str | tuple[int, ...] | None = None

    # The run
    device: str = "auto"
    batch_size: int | None = None
    workers: int | None = None
    limit: int | None = None
    seed: int = 0
    max_memory: int | str | None = None
    cache_dir: Path | str | None = None
    cache_size: int | str = "10GiB"
    no_cache: bool = False
    # Fitting
    mode: str = "auto"
    l2: float | str = "auto"
    no_temperature: bool = False
    fit_split: FitSplit | str | None = None
    use_training_rows: bool = False
    batchnorm: bool = False
    allow_mismatch: bool = False
    solver: Solver | str = Solver.EXACT
    epochs: int = 100
    lr: float | None = None
    sgd_batch_size: int | None = None
    ensemble_loss: EnsembleLoss | str = EnsembleLoss.LOG
    dry_run: bool = False
    # Scoring
    split: Split | str | None = None
    all_rows: bool = False
    ensemble: bool = False
    mc_dropout: int | str | tuple[int, ...] | None = None
    baseline: Path | str | None = None
    bins: int = 10
    by: str | None = None
    require: tuple[str, ...] = ()
    strict: bool = False
    fail_on_warning: bool = False
    accept: tuple[str, ...] = ()
    # Files to write
    report: tuple[Path | str, ...] = ()
    predictions: Path | str | None = None
    curves: Path | str | None = None
    changes: Path | str | None = None
    examples: int = 0

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (word := getattr(self, name)) is not None:
                object.__setattr__(self, name, _choice(name, word, choices))
        for name in ("arch_arg", "require", "report", "accept"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str | Path) else tuple(value or ()))
        doubts = (word.strip() for each in self.accept for word in each.split(","))
        object.__setattr__(self, "accept", tuple(_choice("accept", word, Doubt) for word in doubts))
        for name in ("target", "features", "text", "classes"):
            object.__setattr__(self, name, notation.parse_names(_flag(name), getattr(self, name)))
        self._check_values()

    def _check_values(self) -> None:
        if self.features and self.text:
            raise InputError("--features and --text: each names the model's input. Give one of them.")
        if self.l2 != "auto":
            object.__setattr__(self, "l2", _penalty(self.l2))
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value not in (None, "auto") and not least <= value <= most:
                bound = f"at most {most:,}" if value > most else "above 0" if 0 < least < 1 else f"at least {least}"
                raise InputError(f"{_flag(name)} {value}: must be {bound}.")
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise InputError(f"--threshold {self.threshold:g}: must be a probability above 0 and below 1, as in 0.3.")
        for name, parse in _NOTATIONS.items():
            if (value := getattr(self, name)) is not None:
                parse(value)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _choice(name: str, word: str, choices: Iterable[str]) -> str:
    for choice in choices:
        if choice.lower() == word.lower():
            return choice
    raise InputError(f'{_flag(name)} "{word}": is not known. {suggestion(word, choices)}')


def _penalty(value: float | str) -> float:
    try:
        return float(value)
    except ValueError:
        raise InputError(f'--l2 "{value}": write "auto" or a number, as in 0 or 1e-3.') from None
