"""The report and the files made from it: checked before the model runs, written after."""

import platform
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from ic_tool.commands.destinations import check_writable, refuse_overwriting, refuse_repeats
from ic_tool.commands.image_settings import pinning_flags
from ic_tool.commands.run import Run
from ic_tool.commands.settings import Settings
from ic_tool.core import ranks
from ic_tool.core.choices import Task
from ic_tool.core.curves import Curve
from ic_tool.core.errors import InputError
from ic_tool.core.files import Addition, Output, write_together
from ic_tool.data.rows import Rows
from ic_tool.metrics.gates import Gate, check_gates, parse_gate
from ic_tool.pipeline.predictor import Predictor
from ic_tool.report.build import Entry, build_report
from ic_tool.report.report import CalibrationSummary, Report
from ic_tool.report.writers import (
    check_figure_path,
    check_predictions_path,
    check_report_path,
    figure_output,
    predictions_output,
    report_output,
)
from ic_tool.version import VERSION


def checked_gates(settings: Settings, task: Task | None, has_baseline: bool) -> list[Gate]:
    gates = [parse_gate(text) for text in settings.require]
    check_gates(gates, task=task, has_baseline=has_baseline)
    return gates


def check_files(
    settings: Settings, inputs: Sequence[Path], *, figure: Path | None = None, models: Sequence[Path] = ()
) -> list[Path]:
    """The files that will be written, once each is known to be possible."""
    reports, figures = [Path(path) for path in settings.report], list(_figures(settings, figure).values())
    predictions = [Path(settings.predictions)] if settings.predictions else []
    for check, paths in (
        (check_report_path, reports),
        (check_figure_path, figures),
        (check_predictions_path, predictions),
    ):
        for path in paths:
            check(path)
            if path.is_dir():
                raise InputError(f"{path}: is a folder. Name a file.")
            refuse_overwriting(path, [each for source in inputs for each in (source, *_model_files(source))])
            check_writable(path)
    refuse_repeats(written := [*reports, *figures, *predictions, *models])
    return written


def grouping(settings: Settings, rows: Rows) -> tuple[str, Sequence[str] | None] | None:
    if settings.by is None:
        return None
    return settings.by, None if settings.by == "class" else rows.column(settings.by)


def provenance(run: Run, subject: Predictor) -> dict[str, str]:
    network, images = subject.network, subject.capturer.preprocessing.images
    tokenizer = subject.capturer.preprocessing.tokenizer
    facts = {
        "format": network.model.checkpoint.format,
        "architecture": network.model.architecture,
        "head": ", ".join(layer.name for layer in network.readout.layers),
        "data": run.dataset.name,
        "preprocessing": images and pinning_flags(images),
        "tokenizer": tokenizer and (tokenizer.source or "the model's own"),
        "max_length": tokenizer and str(tokenizer.max_length),
        **run.dataset.describe(),
        "seed": str(run.settings.seed),
        "limit": run.settings.limit and str(run.settings.limit),
        "device": run.device.type,
        "versions": f"ictool {VERSION}, torch {torch.__version__}, Python {platform.python_version()}",
    }
    return {name: value for name, value in facts.items() if value}


def measure(
    run: Run,
    command: str,
    subject: Predictor,
    entries: Sequence[Entry],
    rows: Rows,
    gates: Sequence[Gate],
    *,
    in_sample: bool,
    curves: Sequence[Curve] = (),
    calibration: CalibrationSummary | None = None,
) -> Report:
    settings = run.settings
    return build_report(
        command,
        entries,
        subject.labelling,
        bins=settings.bins,
        seed=settings.seed,
        gates=gates,
        strict=settings.strict,
        by=grouping(settings, rows),
        in_sample=in_sample,
        messages=run.messages,
        fail_on_warning=settings.fail_on_warning,
        provenance=provenance(run, subject),
        curves=curves,
        calibration=calibration,
    )


def deliver(
    settings: Settings,
    report: Report,
    subject: Predictor,
    entries: Sequence[Entry],
    rows: Rows,
    *,
    figure: Path | None = None,
    models: Sequence[Output] = (),
) -> None:
    """Every rank calls this, and the first writes once it knows that the others are alive."""
    outputs = [*report_outputs(settings, report, figure), *models] if ranks.index() == 0 else []
    if settings.predictions and ranks.index() == 0:
        places = [rows.place(row) for row in range(len(rows))]
        outputs.insert(0, predictions_output(entries, subject.labelling, places, Path(settings.predictions)))
    write_together(outputs, when_drafted=lambda: ranks.gather(None))


def report_outputs(settings: Settings, report: Report, figure: Path | None = None) -> list[Output | Addition]:
    return [
        *(report_output(report, Path(path)) for path in settings.report),
        *(figure_output(report, path, kind) for kind, path in _figures(settings, figure).items()),
    ]


def _figures(settings: Settings, figure: Path | None) -> Mapping[str, Path]:
    paths = {"reliability": figure, "curves": settings.curves, "changes": settings.changes}
    return {kind: Path(path) for kind, path in paths.items() if path}


def _model_files(source: Path) -> list[Path]:
    return list(source.iterdir()) if (source / "config.json").is_file() else []
