"""The report and the files made from it: checked before the model runs, written after."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ic_tool.commands.destinations import check_writable, refuse_overwriting, refuse_repeats
from ic_tool.commands.image_settings import pinning_flags
from ic_tool.commands.prepare import network_of
from ic_tool.commands.run import Run
from ic_tool.commands.settings import Settings
from ic_tool.core import ranks
from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError, suggestion
from ic_tool.core.files import Addition, Output, write_together
from ic_tool.metrics.gates import Gate, check_gates, parse_gate
from ic_tool.pipeline.measure import Measured
from ic_tool.pipeline.predictor import Predictor
from ic_tool.report.report import Report
from ic_tool.report.writers import SUFFIXES, figure_output, predictions_output, report_output
from ic_tool.tasks.table import TASKS
from ic_tool.version import VERSION


def checked_gates(settings: Settings, task: Task | None, has_baseline: bool) -> list[Gate]:
    gates = [parse_gate(text) for text in settings.require]
    check_gates(gates, TASKS[task].metrics if task else None, has_baseline=has_baseline)
    return gates


def check_files(
    settings: Settings, inputs: Sequence[Path], *, figure: Path | None = None, models: Sequence[Path] = ()
) -> None:
    files = [("report", Path(path)) for path in settings.report]
    files += [("figure", path) for path in _figures(settings, figure).values()]
    files += [("predictions file", Path(settings.predictions))] if settings.predictions else []
    folders = [source for source in inputs if (source / "config.json").is_file()]
    for kind, path in files:
        is_appended = kind == "report" and not path.suffix
        check_writable(path, in_place=is_appended)
        if path.is_dir():
            raise InputError(f"{path}: is a folder. Give the {kind} a file name.")
        if not is_appended and path.suffix.lower() not in SUFFIXES[kind]:
            hint = suggestion("", SUFFIXES[kind])
            raise InputError(f"{path}: the suffix says which format a {kind} takes, and this one is not known. {hint}")
        refuse_overwriting(path, [*inputs, *(each for folder in folders for each in folder.iterdir())])
    refuse_repeats([*(path for _, path in files), *models])


def provenance(run: Run, predictor: Predictor) -> dict[str, str]:
    network, preprocessing = network_of(predictor.capturer), predictor.capturer.preprocessing
    images, tokenizer = preprocessing.images, preprocessing.tokenizer
    facts = {
        "format": network.model.checkpoint.format,
        "architecture": network.model.architecture,
        "head": ", ".join(layer.name for layer in network.readout.layers),
        "data": run.dataset.name,
        "preprocessing": images and pinning_flags(images),
        "tokenizer": tokenizer and (tokenizer.source or "the model's own"),
        "max_length": tokenizer and str(tokenizer.max_length),
        **run.dataset.describe(),
        "seed": str(run.seed),
        "limit": run.settings.limit and str(run.settings.limit),
        "device": run.device.type,
        "versions": f"ictool {VERSION}, torch {torch.__version__}, Python {platform.python_version()}",
    }
    return {name: value for name, value in facts.items() if value}


def report_of(run: Run, command: str, predictor: Predictor, measured: Measured, gates: Sequence[Gate]) -> Report:
    report = Report(**vars(measured.results), command=command, provenance=provenance(run, predictor))
    return replace(report, strict=run.settings.strict, fail_on_warning=run.settings.fail_on_warning).with_gates(
        gates, run.messages
    )


def write_outputs(
    settings: Settings, report: Report, measured: Measured, *, figure: Path | None = None, models: Sequence[Output] = ()
) -> None:
    """Every rank calls this, and the first writes once it knows that the others are alive."""
    outputs = [*report_outputs(settings, report, figure), *models] if ranks.index() == 0 else []
    if settings.predictions and ranks.index() == 0:
        outputs.insert(0, predictions_output(measured, Path(settings.predictions)))
    write_together(outputs, when_drafted=lambda: ranks.gather(None))


def report_outputs(settings: Settings, report: Report, figure: Path | None = None) -> list[Output | Addition]:
    return [
        *(report_output(report, Path(path)) for path in settings.report),
        *(figure_output(report, path, kind) for kind, path in _figures(settings, figure).items()),
    ]


def _figures(settings: Settings, figure: Path | None) -> Mapping[str, Path]:
    paths = {"reliability": figure, "curves": settings.curves, "changes": settings.changes}
    return {kind: Path(path) for kind, path in paths.items() if path}
