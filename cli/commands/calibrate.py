import typer

from ic_tool.commands.settings import Settings

from .. import options as o
from ..file_settings import with_all_gates
from ..results import progress_for, show_report, unless_stopped
from .shared_flags import with_settings

EXAMPLES = """Examples:

ictool calibrate model.pt --data cifar10

ictool calibrate model.pt --arch net.py:Net --data val.csv --target churn

ictool calibrate --scores logits --data val.npz -o map.ictool
"""


@with_settings("calibrate")
def calibrate(
    context: typer.Context,
    settings: Settings,
    model: o.Models = None,
    data: o.Data = None,
    output: o.Output = None,
    force: o.Force = False,
    trust: o.Trust = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Write the same checkpoint with a better last layer, as MODEL.calibrated.EXT."""
    data = o.required_data(data)
    from ic_tool.commands.calibrate import calibrate as run

    settings, progress = with_all_gates(context, settings), progress_for(quiet)
    report = unless_stopped(
        lambda: run(model or [], data, settings, output=output, force=force, trust=trust, progress=progress)
    )
    show_report(report, as_json, verbose)
