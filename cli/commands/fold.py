from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ic_tool.commands.settings import Settings

from .. import options as o
from ..results import show_facts, unless_stopped
from .shared_flags import with_settings

EXAMPLES = """Examples:

ictool fold scripted.pt model.calibrated.pt.ictool

ictool fold model.pt --temperature 1.8 -o cooler.pt
"""


@with_settings("fold")
def fold(
    settings: Settings,
    checkpoint: o.OneModel,
    calibration: Annotated[
        Path | None, typer.Argument(metavar="[CALIBRATION]", help="A .ictool file, or safetensors with d and b.")
    ] = None,
    temperature: Annotated[float | None, typer.Option(metavar="T", help="Divide the logits by this.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Put back the head that the .ictool file replaced.")] = False,
    data: o.Data = None,
    output: o.Output = None,
    force: o.Force = False,
    trust: o.Trust = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Merge a calibration or a temperature into any copy of a model. Needs no data."""
    from ic_tool.commands.fold import fold as run

    where = partial(run, checkpoint, calibration, settings, data=data, output=output, force=force, trust=trust)
    folded = unless_stopped(partial(where, temperature=temperature, undo=undo))
    outputs = [str(folded.output)] if folded.passed else []
    fields = {"conclusion": folded.conclusion, "verdict": folded.verdict, "head": folded.head, "outputs": outputs}
    pairs = [("Layer changed", ", ".join(folded.head))] if folded.passed else []
    show_facts("fold", fields, pairs, as_json, folded, folded.conclusion)
