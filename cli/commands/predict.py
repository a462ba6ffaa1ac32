import typer

from ic_tool.commands.settings import Settings
from ic_tool.core.errors import InputError

from .. import options as o
from ..file_settings import uncalibrated_models
from ..results import progress_for, show_facts, unless_stopped
from .shared_flags import with_settings

EXAMPLES = """Examples:

ictool predict model.calibrated.pt --data new.csv -o out.csv

ictool predict map.ictool --scores probabilities --data new.csv -o out.parquet
"""


@with_settings("predict")
def predict(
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
    """Write probabilities and decisions for rows with no labels, to a .csv or .parquet."""
    data = o.required_data(data)
    if output is None:
        raise InputError("No output was given. Name a .csv or a .parquet file with -o.")
    from ic_tool.commands.predict import predict as run
    from ic_tool.report.json_format import decision_fields

    said, progress = uncalibrated_models(context, settings, model or []), progress_for(quiet)
    done = unless_stopped(
        lambda: run(
            model or [], data, settings, output=output, force=force, trust=trust, progress=progress, _messages=said
        )
    )
    fields = {"conclusion": done.conclusion, "rows": done.rows, "decision": decision_fields(done.decision)}
    show_facts("predict", fields | {"outputs": [str(output)] * done.passed}, [], as_json, done, done.conclusion)
