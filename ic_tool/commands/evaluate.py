"""`evaluate` and `reliability`: measure models, ensembles and MC Dropout."""

from collections.abc import Sequence
from pathlib import Path

from ic_tool.backends.torch.devices import choose_device
from ic_tool.backends.torch.mc_dropout import sample_dropout
from ic_tool.commands.destinations import as_paths, refuse_overwriting
from ic_tool.commands.history import calibration_of
from ic_tool.commands.notation import parse_passes
from ic_tool.commands.run import Run, model_options, start_run
from ic_tool.commands.scored_rows import ScoredRows
from ic_tool.commands.settings import Settings
from ic_tool.commands.write_outputs import check_files, checked_gates, deliver, grouping, measure
from ic_tool.core.choices import Activation
from ic_tool.core.curves import Curve
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Message, Messages
from ic_tool.core.predictions import Predictions
from ic_tool.core.progress import Progress, silent
from ic_tool.data.rows import Rows
from ic_tool.loading.load_model import load_model
from ic_tool.pipeline.checks.predictions import check_predictions
from ic_tool.pipeline.curves import curve_of
from ic_tool.pipeline.mixtures import growing_mixtures
from ic_tool.pipeline.predictor import Predictor, prepare
from ic_tool.report.build import Entry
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
    files = check_files(settings, [*paths, *baselines], figure=figure)
    models = [load_model(path, model_options(settings, trust)) for path in (*baselines, *paths)]
    with start_run(data, models, settings, progress, messages) as run:
        for file in files:
            refuse_overwriting(file, run.inputs)
        calibrations = [calibration_of(model.checkpoint, run.messages) for model in models]
        scored = ScoredRows(run, models, calibrations)
        grouping(settings, scored.rows)
        subjects = prepare(run, models, calibrations, scored.rows, scored.spare)
        gates = checked_gates(settings, subjects[0].labelling.task, bool(baselines))
        rows = scored.rows
        scored.check_copies()

        entries = [
            Entry(each.network.name, "baseline", _predict(run, each, rows)) for each in subjects[: len(baselines)]
        ]
        curves: list[Curve] = []
        for subject in subjects[len(baselines) :]:
            if passes:
                _add_dropout(run, subject, rows, passes, entries, curves)
            else:
                entries.append(Entry(subject.network.name, "model", _predict(run, subject, rows)))
        if settings.ensemble:
            mixtures = growing_mixtures([entry.predictions for entry in entries if entry.role == "model"])
            entries.append(Entry(f"ensemble of {len(mixtures)}", "ensemble", mixtures[-1]))
            curves.append(curve_of("ensemble", "members", enumerate(mixtures, 1), settings.bins))

        run.messages.note(scored.describe())
        report = measure(run, command, subjects[-1], entries, rows, gates, in_sample=scored.in_sample, curves=curves)
        deliver(settings, report, subjects[-1], entries, rows, figure=figure)
        return report


def _check_request(settings: Settings, models: int, pass_counts: int) -> None:
    if settings.ensemble and models < 2:
        raise InputError("--ensemble: needs two models or more. Name every member.")
    if settings.curves and not settings.ensemble and pass_counts < 2:
        raise InputError("--curves: has nothing to draw. Add --ensemble, or a sweep such as --mc-dropout 1,2,5,25.")
    if settings.changes and models < 2 and not (settings.baseline or pass_counts):
        raise InputError("--changes: compares two predictors. Add a model, --baseline or --mc-dropout.")


def _predict(run: Run, subject: Predictor, rows: Rows) -> Predictions:
    network = subject.network
    predictions = subject.predict(rows, f"Running {Path(network.name).name}")
    check_predictions(run, subject, rows, predictions, fitting=False)
    if not network.readout.layers and network.activation is Activation.NONE and _look_like_probabilities(predictions):
        run.messages.warn(
            f"{network.name}: its outputs sum to 1, but no softmax was seen, so they are read as logits. "
            "If they are probabilities, end the model in torch.softmax, or return the logits."
        )
    return predictions


def _look_like_probabilities(predictions: Predictions) -> bool:
    return bool((predictions.outputs >= 0).all() and ((predictions.outputs.sum(1) - 1).abs() < 1e-2).all())


def _add_dropout(
    run: Run, subject: Predictor, rows: Rows, passes: Sequence[int], entries: list[Entry], curves: list[Curve]
) -> None:
    name, settings = subject.network.name, run.settings
    outputs = sample_dropout(subject.capturer, rows, subject.labelling.task, passes, settings.seed)
    sampled = {count: subject.predictions_from(rows, each) for count, each in outputs.items()}
    if not settings.ensemble:
        entries.append(Entry(name, "original", _predict(run, subject, rows)))
    for count in passes[-1:] if settings.ensemble else passes:
        label = f"{name}, {count} {'pass' if count == 1 else 'passes'}"
        entries.append(Entry(label, "model" if count == passes[-1] else "stage", sampled[count]))
    if len(passes) > 1:
        curves.append(curve_of(name, "passes", sampled.items(), settings.bins))
