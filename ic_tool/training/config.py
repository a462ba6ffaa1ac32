"""The YAML file that says what to train, and how."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from ic_tool.core.errors import InputError
from ic_tool.data.sources.named_sets import NAMES
from ic_tool.data.yaml_file import AnyCase, read_yaml
from ic_tool.models.concrete_dropout import DEFAULT_LENGTHSCALE

HUB_PREFIX = "hf:"
SEEDS = 2**32

Count = Annotated[int, Field(gt=0, strict=True)]
Seed = Annotated[int, Field(ge=0, lt=SEEDS, strict=True)]


class TrainingConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    arch: str
    arch_args: dict[str, JsonValue] = {}
    pretrained: str | None = None
    freeze: tuple[str, ...] = ()

    data: str
    limit: Count | None = None
    validation: float = Field(0.1, gt=0, lt=1)
    split_seed: Seed = 0  # apart from `seed`, so that an ensemble's members hold out the same rows

    seed: Seed = 0
    epochs: Count
    patience: Count | None = None
    keep: Annotated[Literal["best", "last"], AnyCase] = "best"
    batch_size: Annotated[int, Field(ge=2, strict=True)] = 64
    optimizer: Annotated[Literal["adam", "rmsprop", "sgd"], AnyCase] = "adam"
    learning_rate: float = Field(1e-3, gt=0, le=1e30)
    schedule: Annotated[Literal["constant", "one-cycle"], AnyCase] = "constant"
    weight_decay: float = Field(0.0, ge=0, le=1e30)
    momentum: float = Field(0.9, ge=0, lt=1)
    lengthscale: float = Field(DEFAULT_LENGTHSCALE, ge=0, le=1e15)

    @model_validator(mode="after")
    def _one_way_to_stop(self) -> "TrainingConfig":
        if self.patience and self.keep == "last":
            raise ValueError('"patience" stops at the best epoch, and `keep: last` runs them all. Remove one')
        return self

    def network_files(self) -> list[Path]:
        code = self.arch.rpartition(":")[0]
        weights = [] if self.pretrained is None or self.pretrained.startswith(HUB_PREFIX) else [Path(self.pretrained)]
        return [Path(code), *weights] if code.endswith(".py") else weights


def read_config(path: Path, seed: int | None = None) -> TrainingConfig:
    """Paths in the file are relative to it; those returned are relative to the working folder."""
    config = read_yaml(path, TrainingConfig)
    changes: dict[str, object] = {}
    if seed is not None:
        if not 0 <= seed < SEEDS:
            raise InputError(f"--seed {seed}: is out of range. Give a whole number from 0 to {SEEDS - 1}.")
        changes["seed"] = seed
    if config.data not in NAMES:
        changes["data"] = _beside(path, config.data)
    if config.arch.rpartition(":")[0].endswith(".py"):
        changes["arch"] = _beside(path, config.arch)
    if config.pretrained is not None and not config.pretrained.startswith(HUB_PREFIX):
        changes["pretrained"] = _beside(path, config.pretrained)
    return config.model_copy(update=changes)


def _beside(path: Path, reference: str) -> str:
    """A bare `package.module:callable` names no file, and stays as it is."""
    location, colon, _ = reference.rpartition(":")
    if colon and all(part.isidentifier() for part in location.split(".")) and not location.endswith(".py"):
        return reference
    return str(path.parent / reference)
