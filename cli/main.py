"""The entry point: the commands, and the exit status of each way that they can end."""

import json
import os
import re
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand

from ic_tool.core.errors import InputError, first_line
from ic_tool.version import SCHEMA_VERSION, VERSION

from .commands import cache, calibrate, evaluate, fold, inspect, predict, train
from .options import ALL_FLAGS
from .process import skip_last_collection, tune_process
from .render.console import print_error
from .results import speaks


class Status(IntEnum):
    DONE = 0
    BAD_INPUT = 2
    OUR_FAULT = 3
    INTERRUPTED = 130


_WITH_MANY_FLAGS = ("calibrate", "evaluate", "reliability", "predict")
_MOST_NEEDED = (  # that their --help shows
    "arch scores data target features text classes normalize resize group prior threshold decide mode require "
    "accept report as_json output force help help_all"
)


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser would keep the last value of a flag, and drop the others in silence."""
        given: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for each in () if ctx.resilient_parsing else given:
            if given.count(each) > 1 and not (isinstance(each, TyperArgument) or each.is_flag or each.multiple):
                raise InputError(f"{each.opts[-1]}: is given {given.count(each)} times, and takes one value. Keep one.")
        return super().parse_args(ctx, args)

    def get_params(self, ctx: Any) -> list[Any]:
        """Help would show the Python type of an argument, and of a flag that takes no value."""
        parameters: list[Any] = super().get_params(ctx)
        shown = _MOST_NEEDED.split() + ["baseline", "by", "strict"] * (self.name != "calibrate")
        for each in parameters:
            if isinstance(each, TyperArgument) or each.is_flag:
                vars(each)["display_type_rich"] = lambda ctx: None
            if each.name == "by":  # the parser would split its variable at the spaces in a column's name
                vars(each)["value_from_envvar"] = lambda ctx: [name] if (name := os.environ.get("ICTOOL_BY")) else None
            if not isinstance(each, TyperArgument) and self.name in _WITH_MANY_FLAGS:
                each.hidden = not (each.name in shown or ctx.meta.get(ALL_FLAGS) or ctx.resilient_parsing)
        return parameters


app = typer.Typer(
    name="ictool",
    help="Calibrate a PyTorch checkpoint: the same file, with a better last layer.",
    epilog="Start with: ictool inspect model.pt\n\nThen: ictool calibrate model.pt --data cifar10",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=_Command, epilog=calibrate.EXAMPLES)(calibrate.calibrate)
app.command(cls=_Command, epilog=evaluate.EXAMPLES)(evaluate.evaluate)
app.command(cls=_Command, epilog=evaluate.RELIABILITY_EXAMPLES)(evaluate.reliability)
app.command(cls=_Command, epilog=predict.EXAMPLES)(predict.predict)
app.command(cls=_Command, epilog=fold.EXAMPLES)(fold.fold)
app.command(cls=_Command, epilog=inspect.EXAMPLES)(inspect.inspect)
app.command(cls=_Command, epilog=train.EXAMPLES)(train.train)
app.add_typer(cache.app, name="cache")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ictool {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Holds the options that come before a command."""


def run_command(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        with warnings.catch_warnings():
            if not _has_flag(arguments, "-v", "--verbose"):
                warnings.simplefilter("ignore")  # other libraries' remarks to their own programmers
            command = typer.main.get_command(app)
            status = int(command.main(list(arguments) or ["--help"], "ictool", standalone_mode=False) or Status.DONE)
    except InputError as error:
        return _fail(arguments, Status.BAD_INPUT, str(error))
    except MemoryError:
        return _fail(arguments, Status.BAD_INPUT, "Memory ran out. Lower --max-memory or --batch-size, or use --limit.")
    except typer.TyperException as error:
        return _fail(arguments, Status.BAD_INPUT, f"{error.format_message()} See `ictool {_topic(arguments)}--help`.")
    except (KeyboardInterrupt, typer.Abort):
        status = Status.INTERRUPTED
    except Exception as error:
        if _has_flag(arguments, "-v", "--verbose"):
            traceback.print_exc()
        return _fail(arguments, Status.OUR_FAULT, _explain_fault(error))
    return _fail(arguments, Status.INTERRUPTED, "Interrupted.") if status == Status.INTERRUPTED else status


def main() -> None:
    for name in ("SIGTERM", "SIGBREAK"):  # so that a polite kill removes its drafts too; Windows sends the second
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    tune_process()
    status = run_command(sys.argv[1:])
    skip_last_collection()
    sys.exit(status)


def _explain_fault(error: Exception) -> str:
    cause = f"{type(error).__name__}: {first_line(error)}"
    if "TORCHELASTIC_RUN_ID" in os.environ and re.search("gloo|by peer", str(error)):
        return f"Another rank of this job has stopped, so nothing was written ({cause})."
    return f"ictool itself failed ({cause}). No input was changed. Run again with -v, and report the traceback."


def _fail(arguments: Sequence[str], status: Status, message: str) -> int:
    print_error(message)
    if _has_flag(arguments, "--json") and speaks():
        with suppress(OSError):  # the error is on standard error too
            print(json.dumps({"schema_version": SCHEMA_VERSION, "error": message}), flush=True)
    return status


def _has_flag(arguments: Sequence[str], *names: str) -> bool:
    """Read without the parser, which may be what failed."""
    variable = os.environ.get(f"ICTOOL_{names[-1].lstrip('-').upper()}", "")
    return any(name in arguments for name in names) or variable.lower() in ("1", "true", "yes", "on")


def _topic(arguments: Sequence[str]) -> str:
    names = {"cache", *(command.callback.__name__ for command in app.registered_commands if command.callback)}
    return f"{arguments[0]} " if arguments and arguments[0] in names else ""
