from pathlib import Path
from typing import Annotated

import typer

from ic_tool.commands.settings import Settings

from .. import options as o
from ..results import progress_for, show_report

EXAMPLES = """Examples:

ictool train sample_configs/train/poker.yaml -o poker.pt --curves curves.png
"""


def train(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A training configuration, in YAML.")],
    output: o.Output = None,
    force: o.Force = False,
    seed: Annotated[int | None, typer.Option(metavar="N", min=0, max=2**32 - 1, help="In place of the file's.")] = None,
    device: o.Device = Settings.device,
    report: o.Reports = None,
    curves: o.Curves = None,
    fail_on_warning: Annotated[bool, typer.Option("--fail-on-warning", help="Exit 1 on any open doubt.")] = False,
    accept: o.Accept = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Train a network. After a kill, the same command resumes."""
    from ic_tool.commands.destinations import side_files
    from ic_tool.commands.early_checks import check_files
    from ic_tool.commands.reads import watching_reads
    from ic_tool.commands.train import train as run
    from ic_tool.commands.write_outputs import report_outputs
    from ic_tool.core.files import write_together

    files = Settings(report=tuple(report or ()), curves=curves, accept=tuple(accept or ()))
    check_files(files, models=[output] if output else [])
    with watching_reads(side_files(files)) as reads:
        reads.add([config])
        result = run(
            config,
            output=output,
            force=force,
            seed=seed,
            device=device,
            fail_on_warning=fail_on_warning,
            accept=files.accept,
            progress=progress_for(quiet),
        )
        reads.add(result.paths)
    write_together(report_outputs(files, lambda: result, result))
    show_report(result, as_json, verbose)
