"""`ictool.yaml`: defaults for the flags, below flags and `ICTOOL_*` variables in rank."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import typer

from ic_tool.commands.settings import COLUMN_NAMES, SETTINGS, Settings
from ic_tool.core.errors import InputError
from ic_tool.core.hub_names import is_hub_name

DEFAULT_PATH = Path("ictool.yaml")
WAS_NAMED = "ictool.config_was_named"
_PATH_KEYS = ("model", *(name for name, each in SETTINGS.items() if each.value in ("FILE", "FOLDER", "MODEL")))


@dataclass(frozen=True, kw_only=True)
class ConfigFile(Settings):
    model: tuple[str, ...] | str = ()
    data: str | None = None
    # One value may stand for a list of one.
    arch_arg: tuple[str, ...] | str | dict[str, Any] = ()  # type: ignore[assignment]
    require: tuple[str, ...] | str = ()  # type: ignore[assignment]
    report: tuple[str, ...] | str = ()  # type: ignore[assignment]
    accept: tuple[str, ...] | str = ()  # type: ignore[assignment]
    by: tuple[str, ...] | str = ()  # type: ignore[assignment]
    trust: bool | None = None
    force: bool | None = None

    def __post_init__(self) -> None:
        for name in ("trust", "force"):
            if getattr(self, name) is not None:
                raise ValueError(f'"{name}" is too risky to leave in a file: pass --{name} on the command line')
        object.__setattr__(self, "model", (self.model,) if isinstance(self.model, str) else self.model)
        if isinstance(self.arch_arg, dict):
            object.__setattr__(self, "arch_arg", tuple(f"{key}={value!r}" for key, value in self.arch_arg.items()))
        try:
            super().__post_init__()
        except InputError as error:
            raise ValueError(str(error)) from error


def load_config(context: typer.Context, path: Path | None) -> Path | None:
    """The callback of `--config`, which runs before the other options are read."""
    if context.resilient_parsing or (path is None and not DEFAULT_PATH.is_file()):
        return path
    from ic_tool.data.yaml_file import read_yaml

    context.meta[WAS_NAMED], path = path is not None, path or DEFAULT_PATH
    config = read_yaml(path, ConfigFile)
    stated = {each.name: value for each in fields(config) if (value := getattr(config, each.name)) != each.default}
    context.default_map = {name: _as_typed(name, value, path.parent) for name, value in stated.items()}
    return path


def _as_typed(name: str, value: Any, folder: Path) -> Any:
    """As it would be written on the command line, with a path made relative to the file."""
    if name in COLUMN_NAMES:
        return ",".join('"{}"'.format(each.replace('"', '""')) for each in value)
    if isinstance(value, tuple):
        is_repeatable = getattr(ConfigFile, name) == ()
        return [_as_typed(name, each, folder) for each in value] if is_repeatable else ",".join(map(str, value))
    if name in ("model", "baseline") and is_hub_name(str(value), folder):
        return str(value)
    if name in _PATH_KEYS or (name == "tokenizer" and (folder / Path(value).expanduser()).is_dir()):
        return str(folder / Path(value).expanduser())
    if name in ("data", "unlabeled", "arch") and _is_file_reference(str(value), folder, may_be_plain=name != "arch"):
        return str(folder / Path(value).expanduser())
    return value if isinstance(value, bool) else str(value)


def _is_file_reference(value: str, folder: Path, may_be_plain: bool) -> bool:
    """Else it is a name, such as cifar10 or resnet18."""
    return ".py:" in value or (may_be_plain and (bool(Path(value).suffix) or "/" in value or (folder / value).exists()))
