"""The arguments and flags that commands take by themselves."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ic_tool.core.errors import InputError

from .config_file import load_config

ALL_FLAGS = "ictool.all_flags"


def option(flags: str, panel: str, text: str, metavar: str = "", *, variable: bool = True, **more: Any) -> Any:
    name = flags.split()[-1].lstrip("-").replace("-", "_").upper()
    envvar = f"ICTOOL_{name}" if variable else None
    return typer.Option(
        *flags.split(),
        help=text,
        metavar=metavar or " ",
        rich_help_panel=panel,
        envvar=envvar,
        show_envvar=False,
        **more,
    )


def required_data(data: str | None) -> str:
    if not data:
        raise InputError(
            'No data was given. Pass --data (a name, a file, a folder or a spec), or set "data" in ictool.yaml.'
        )
    return data


def _show_all_flags(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        context.meta[ALL_FLAGS] = True
        print(context.get_help())
        raise typer.Exit


HelpAll = Annotated[
    bool, typer.Option("--help-all", help="Show every flag and exit.", is_eager=True, callback=_show_all_flags)
]
Models = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="MODEL",
        help="Checkpoint files or model folders; with --scores, maps.",
        envvar="ICTOOL_MODEL",
        show_envvar=False,
    ),
]
OneModel = Annotated[Path, typer.Argument(metavar="MODEL", help="A checkpoint file or a model folder.")]

Trust = Annotated[bool, option("--trust", "Model", "Load a pickle that runs code.", variable=False)]

Data = Annotated[str | None, option("--data", "Data", "A file, folder, YAML spec, or name (cifar10).", "SPEC")]


Device = Annotated[str, option("--device", "Running", "auto, cpu, cuda, cuda:1 or mps.", "DEVICE")]
Config = Annotated[
    Path | None,
    option("--config", "Running", "Settings; by default ./ictool.yaml.", "FILE", is_eager=True, callback=load_config),
]

Output = Annotated[Path | None, option("-o --output", "Output", "Where to write it.", "PATH", variable=False)]
Figure = Annotated[
    Path | None, option("-o --output", "Output", "Draw to a .png, .svg or .pdf.", "FILE", variable=False)
]
Force = Annotated[bool, option("--force", "Output", "Replace an output that exists.", variable=False)]
Reports = Annotated[
    list[Path] | None, option("--report", "Output", "A .html, .md, .json or JUnit .xml. Repeatable.", "FILE")
]
Accept = Annotated[list[str] | None, option("--accept", "Scoring", "Go on despite this doubt. Repeatable.", "NAME")]
Curves = Annotated[Path | None, option("--curves", "Output", "Plot figures against epochs, passes or members.", "FILE")]
Json = Annotated[bool, option("--json", "Output", "Print one JSON object, and nothing else.")]
Quiet = Annotated[bool, option("-q --quiet", "Output", "Show no progress.")]
Verbose = Annotated[bool, option("-v --verbose", "Output", "Show every figure and candidate.")]
