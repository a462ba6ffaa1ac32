import typer

from ic_tool.commands.settings import Settings

from .. import options as o
from ..file_settings import uncalibrated_models, with_all_gates
from ..results import progress_for, show_report
from .shared_flags import with_settings

EXAMPLES = """Examples:

ictool evaluate model.pt --data cifar10 --require 'ece<=0.03'

ictool evaluate new.pt --baseline old.pt --data spec.yaml --require 'nll<=baseline'

ictool evaluate model.pt --data cifar100 --mc-dropout 1,2,5,25
"""
RELIABILITY_EXAMPLES = """Examples:

ictool reliability model.pt --data cifar10

ictool reliability model.pt model.calibrated.pt --data cifar10 -o plot.pdf
"""


@with_settings("evaluate")
def evaluate(
    context: typer.Context,
    settings: Settings,
    model: o.Models = None,
    data: o.Data = None,
    trust: o.Trust = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Measure loss, accuracy and calibration, and gate a pipeline on them."""
    data = o.required_data(data)
    from ic_tool.commands.evaluate import evaluate as run

    messages, settings = uncalibrated_models(context, settings, model or []), with_all_gates(context, settings)
    report = run(model or [], data, settings, trust=trust, progress=progress_for(quiet), _messages=messages)
    show_report(report, as_json, verbose)


@with_settings("reliability")
def reliability(
    context: typer.Context,
    settings: Settings,
    model: o.Models = None,
    data: o.Data = None,
    output: o.Figure = None,
    trust: o.Trust = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Draw reliability diagrams, in the terminal and with -o as a figure."""
    data = o.required_data(data)
    from ic_tool.commands.evaluate import reliability as run

    from ..render.reliability import print_reliability

    messages, progress = uncalibrated_models(context, settings, model or []), progress_for(quiet)
    report = run(model or [], data, settings, output=output, trust=trust, progress=progress, _messages=messages)
    show_report(report, as_json, verbose, print_reliability)
