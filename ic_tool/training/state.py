"""All that a run needs to go on after its last whole epoch, and the file that holds it."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ic_tool.core.curves import Curve
from ic_tool.core.errors import InputError, first_line
from ic_tool.core.files import write_file

VERSION = 1


@dataclass(frozen=True, eq=False)
class RunState:
    fingerprint: str  # of the configuration and the rows
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    best_epoch: int = 0
    train_figures: tuple[dict[str, float], ...] = ()  # one for each epoch
    validation_figures: tuple[dict[str, float], ...] = ()

    @property
    def epoch(self) -> int:
        """The last one finished."""
        return len(self.validation_figures)

    def curves(self) -> list[Curve]:
        epochs = tuple(range(1, self.epoch + 1))
        return [
            Curve(name, "epoch", epochs, {metric: tuple(each[metric] for each in figures) for metric in figures[0]})
            for name, figures in (("train", self.train_figures), ("validation", self.validation_figures))
        ]


def state_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.resume")


def write_state(state: RunState, path: Path) -> None:
    save({"version": VERSION, **vars(state)}, path)


def read_state(path: Path, fingerprint: str) -> RunState:
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        newer = stored.pop("version") > VERSION
        state = None if newer else RunState(**stored)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"{path}: cannot be read ({first_line(error)}). Pass --force to start again.") from error
    if state is None:
        raise InputError(f"{path}: was written by a newer ictool. Upgrade, or pass --force to start again.")
    if state.fingerprint != fingerprint:
        raise InputError(
            f"{path}: is an unfinished run with other settings or rows. "
            "Put them back to resume it, or pass --force to start again."
        )
    return state


def save(content: dict[str, object], path: Path) -> None:
    # Through memory, because torch's own writer reports a full disk as an internal error.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_file(path, buffer.getbuffer())
