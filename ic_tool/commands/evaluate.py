"""`evaluate` and `reliability`: measure models, ensembles and MC Dropout."""

from collections.abc import Sequence
from pathlib import Path

from ic_tool.backends.torch.devices import choose_device
from ic_tool.commands.destinations import as_paths
from ic_tool.commands.history import calibration_of
from ic_tool.commands.notation import parse_passes
from ic_tool.commands.prepare import prepare
from ic_tool.commands.run import model_options, start_run
from ic_tool.commands.settings import Settings
from ic_tool.commands.write_outputs import check_files, checked_gates, report_of, write_outputs
from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Message, Messages
from ic_tool.core.progress import Progress, silent
from ic_tool.loading.load_model import load_model
from ic_tool.pipeline import evaluate as pipeline
from ic_tool.pipeline.scored_rows import RowRequest, ScoredRows
from ic_tool.report.report import Report

Models = Path | str | Sequence[Path | str]


def evaluate(
    models: Models,
    data: Path | str,
    settings: Settings | None = None,
    *,
    trust: bool = False,
    progress: Progress = silent,
    _messages: Sequence[Message] = (),
) -> Report:
    """Score one model or several on the same rows. `report.passed` says whether the gates held."""
    return _score(
        "evaluate", as_paths(models), data, settings or Settings(), None, trust, progress, Messages(_messages)
    )


def reliability(
    models: Models,
    data: Path | str,
    settings: Settings | None = None,
    *,
    output: Path | str | None = None,
    trust: bool = False,
    progress: Progress = silent,
    _messages: Sequence[Message] = (),
) -> Report:
    """As `evaluate`, and draw the reliability diagrams to `output`: .png, .svg or .pdf."""
    figure = Path(output) if output else None
    return _score(
        "reliability", as_paths(models), data, settings or Settings(), figure, trust, progress, Messages(_messages)
    )


def _score(
    command: str,
    paths: list[Path],
    data: Path | str,
    settings: Settings,
    figure: Path | None,
    trust: bool,
    progress: Progress,
    messages: Messages,
) -> Report:
    baselines = as_paths(settings.baseline) if settings.baseline else []
    passes = () if settings.mc_dropout is None else parse_passes(settings.mc_dropout)
    checked_gates(settings, None, bool(baselines))
    _check_request(settings, len(paths), len(passes))
    choose_device(settings.device)
    check_files(settings, [*paths, *baselines], figure=figure)
    models = [load_model(path, model_options(settings, trust)) for path in (*baselines, *paths)]
    with start_run(data, models, settings, progress, messages) as run:
        check_files(settings, run.inputs, figure=figure)
        calibrations = [calibration_of(model.checkpoint, messages) for model in models]
        request = RowRequest(Split(settings.split) if settings.split else None, settings.all_rows, settings.limit)
        scored = ScoredRows(
            run, request, [each.training.validation_rows for each in models if each.training], calibrations
        )
        predictors = prepare(run, models, calibrations, scored.rows, scored.spare)
        gates = checked_gates(settings, predictors[0].labelling.task, bool(baselines))
        scored.check_copies()
        compared = predictors[: len(baselines)], predictors[len(baselines) :]
        measured = pipeline.evaluate(
            run, *compared, scored.rows, in_sample=scored.in_sample, ensemble=settings.ensemble, passes=passes
        )
        messages.note(scored.describe())
        report = report_of(run, command, predictors[-1], measured, gates)
        write_outputs(settings, report, measured, figure=figure)
        return report


def _check_request(settings: Settings, models: int, pass_counts: int) -> None:
    if settings.ensemble and models < 2:
        raise InputError("--ensemble: needs two models or more. Name every member.")
    if settings.curves and not settings.ensemble and pass_counts < 2:
        raise InputError("--curves: has nothing to draw. Add --ensemble, or a sweep such as --mc-dropout 1,2,5,25.")
    if settings.changes and models < 2 and not (settings.baseline or pass_counts):
        raise InputError("--changes: compares two predictors. Add a model, --baseline or --mc-dropout.")
