"""The flags that are fields of `Settings`, made from their declarations."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

from ic_tool.commands.setting import flag_of
from ic_tool.commands.settings import SETTINGS, Settings
from ic_tool.core.errors import InputError

from .. import options as o
from ..config_file import DEFAULT_PATH

Command = Callable[..., None]
_BY_NAME = inspect.Parameter.KEYWORD_ONLY
_TYPES = get_type_hints(Settings)


def with_settings(name: str) -> Callable[[Command], Command]:
    """Give a command its flags and `--config`. It receives them gathered, as its parameter `settings`."""
    names = [each for each, declared in SETTINGS.items() if name in declared.commands.split()]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def parsed(config: Path | None, help_all: bool, **values: Any) -> None:
            settings, file = Settings(**{each: values.pop(each) for each in names}), config or DEFAULT_PATH
            for output in filter(None, (*settings.report, settings.predictions, values.get("output"))):
                if Path(output).resolve() == file.resolve():
                    raise InputError(
                        f"{output}: would replace {file}, and an input is never written to. Choose another name."
                    )
            command(settings=settings, **values)

        parameters = [each for each in inspect.signature(command).parameters.values() if each.name != "settings"]
        parameters += [
            *map(_parameter, names),
            inspect.Parameter("config", _BY_NAME, default=None, annotation=o.Config),
        ]
        parameters.append(inspect.Parameter("help_all", _BY_NAME, default=False, annotation=o.HelpAll))
        parsed.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        parsed.__annotations__ = {each.name: each.annotation for each in parameters}
        return parsed

    return decorate


def _parameter(name: str) -> inspect.Parameter:
    declared, default = SETTINGS[name], getattr(Settings, name)
    kinds = set(get_args(_TYPES[name]) or [_TYPES[name]]) - {type(None)}
    several = list[Path] if declared.value == "FILE" else list[str]  # a variable parts paths as PATH does
    kind: Any = several if default == () else kinds.pop() if len(kinds) == 1 else str
    words = [] if isinstance(declared.value, str) else list(map(str, declared.value))
    complete: Any = {"autocompletion": lambda incomplete: [each for each in words if each.startswith(incomplete)]}
    are_shown = words and len(words) < 8 and not all(word in declared.text for word in words)
    metavar = " | ".join(words) if are_shown else "NAME" if words else str(declared.value)
    text = declared.text + " Repeatable." * (default == ())
    option = o.option(flag_of(name), declared.panel, text, metavar, **complete if words else {})
    plain = None if default == () else str(default) if isinstance(default, str) else default
    return inspect.Parameter(name, _BY_NAME, default=plain, annotation=Annotated[kind | None, option])
