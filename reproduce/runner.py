"""Running ictool's commands, each at most once."""

import io
import json
import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from ic_tool.core.files import write_file
from ic_tool.core.messages import Doubt
from ic_tool.training.config import read_config
from ic_tool.training.state import state_path
from ictool_cli.main import run_command

Printed: TypeAlias = dict[str, Any]  # what `--json` printed


class CommandError(Exception):
    """The command has said why on standard error."""

    def __init__(self, status: int) -> None:
        self.status = status


@dataclass(frozen=True)
class Trained:
    name: str
    path: Path
    data: str


@dataclass(frozen=True)
class Runner:
    configs: Sequence[Path]  # folders; the first that has a configuration gives it
    folder: Path
    members: int = 5
    passes: tuple[int, ...] = (1, 2, 5, 25)
    calibration_epochs: int = 100

    def config(self, name: str) -> Path | None:
        return next((path for folder in self.configs if (path := folder / f"{name}.yaml").is_file()), None)

    def figure(self, name: str) -> Path:
        return self.folder / "figures" / f"{name}.png"

    def train(self, name: str, seed: int | None = None) -> Trained:
        config = self.config(name) or self.configs[-1] / f"{name}.yaml"
        name = name if seed is None else f"{name}-{seed}"
        path = self.folder / "models" / f"{name}.pt"
        if not path.exists() or state_path(path).exists():
            # What was measured on an earlier model of this name no longer holds.
            for result in (self.folder / "results").glob("*.json"):
                if path.name in result.read_text(encoding="utf-8"):
                    result.unlink()
            curves = [] if seed else ["--curves", self.figure(f"{name}-learning")]
            self._command("train", config, "-o", path, "--seed", seed or 0, *curves)
        return Trained(name, path, read_config(config).data)

    def measure(self, name: str, command: str, models: Sequence[Trained], *flags: object) -> Printed:
        """The kept result of this name, or else that of running the command now."""
        path = self.folder / "results" / f"{name}.json"
        if not path.exists():
            # The papers' procedures are measured as they are, even where they do harm.
            flags = (*flags, "--accept", ",".join(Doubt))
            printed = self._command(command, *(each.path for each in models), "--data", models[0].data, *flags)
            write_file(path, printed.encode())
        result: Printed = json.loads(path.read_text(encoding="utf-8"))
        return result

    def _command(self, *arguments: object) -> str:
        words = [*map(str, arguments), "--json"]
        print(f"$ ictool {shlex.join(words)}", file=sys.stderr, flush=True)
        (self.folder / "figures").mkdir(parents=True, exist_ok=True)
        with redirect_stdout(io.StringIO()) as printed:
            status = run_command(words)
        if status:
            raise CommandError(status)
        return printed.getvalue()
