"""The report and the files made from it: checked before the model runs, written after."""

import hashlib
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch

from ic_tool.backends.torch.devices import choose_device
from ic_tool.checkpoints.archive import blocks
from ic_tool.checkpoints.folder_files import is_description
from ic_tool.commands.destinations import check_writable, refuse_repeats
from ic_tool.commands.reads import Reads
from ic_tool.commands.run import Run
from ic_tool.commands.settings import Settings
from ic_tool.commands.write_model import hashed_files
from ic_tool.core import ranks
from ic_tool.core.errors import InputError, suggestion
from ic_tool.core.files import Addition, Output, write_together
from ic_tool.core.image_notation import pinning_flags
from ic_tool.metrics.gates import Gate, check_gates, parse_gate
from ic_tool.metrics.results import Results
from ic_tool.pipeline.measure import Measured
from ic_tool.pipeline.predictor import Predictor
from ic_tool.report.base_names import with_base_names
from ic_tool.report.report import Report
from ic_tool.report.writers import SUFFIXES, figure_output, predictions_output, report_output
from ic_tool.tasks.table import task_of
from ic_tool.version import VERSION


def checked_gates(settings: Settings, predictor: Predictor | None, has_baseline: bool) -> list[Gate]:
    gates = [parse_gate(text) for text in settings.require]
    metrics = task_of(predictor.labelling).metrics_of(predictor.labelling) if predictor else None
    check_gates(gates, metrics, has_baseline=has_baseline, strict=settings.strict)
    return gates


def check_early(settings: Settings, *, has_baseline: bool, figure: Path | None = None) -> None:
    """What can be refused before a model is loaded."""
    checked_gates(settings, None, has_baseline)
    choose_device(settings.device)
    check_files(settings, figure=figure)


def check_files(settings: Settings, *, figure: Path | None = None, models: Sequence[Path] = ()) -> None:
    files = [("report", Path(path)) for path in settings.report]
    files += [("figure", path) for path in _figures(settings, figure).values()]
    files += [("predictions file", Path(settings.predictions))] if settings.predictions else []
    for kind, path in files:
        is_appended = kind == "report" and not path.suffix
        check_writable(path, in_place=is_appended)
        if path.is_dir():
            raise InputError(f"{path}: is a folder. Give the {kind} a file name.")
        if not is_appended and path.suffix.lower() not in SUFFIXES[kind]:
            hint = suggestion("", SUFFIXES[kind])
            raise InputError(f"{path}: the suffix says which format a {kind} takes, and this one is not known. {hint}")
        if any(path.resolve().parent == each.resolve() and is_description(path.name) for each in models):
            raise InputError(f"{path}: is the name of one of the model's own files. Give the {kind} another.")
    refuse_repeats([*(path for _, path in files), *models])


def tokenizer_folders(predictors: Sequence[Predictor]) -> list[Path]:
    sources = (tokenizer.source for each in predictors if (tokenizer := each.capturer.preprocessing.tokenizer))
    return [Path(each) for each in sources if each and Path(each).is_dir()]


def provenance(run: Run, predictor: Predictor) -> dict[str, str]:
    images, tokenizer = predictor.capturer.preprocessing.images, predictor.capturer.preprocessing.tokenizer
    facts = {
        "device": run.device.type,
        **predictor.backend.describe(),
        "data": run.dataset.name,
        "preprocessing": images and pinning_flags(images),
        "tokenizer": tokenizer and (tokenizer.source or "the model's own"),
        "max_length": tokenizer and str(tokenizer.max_length),
        **run.dataset.describe(),
        **{
            name: str(value)
            for name, value in vars(run.dataset.deployment).items()
            if value and not isinstance(value, tuple)
        },
        "group": run.dataset.found_group or run.dataset.deployment.group,
        "seed": str(run.seed),
        "limit": run.settings.limit and str(run.settings.limit),
        "versions": f"ictool {VERSION}, torch {torch.__version__}, Python {platform.python_version()}",
    }
    return {name: value for name, value in facts.items() if value}


def report_of(
    run: Run,
    command: str,
    predictor: Predictor,
    measured: Measured,
    gates: Sequence[Gate],
    judged: Results | None = None,
) -> Report:
    """The gates are `judged` on other results where those hold the baseline."""
    report = Report(**vars(measured.results), command=command, provenance=provenance(run, predictor))
    report = replace(report, strict=run.settings.strict, fail_on_warning=run.settings.fail_on_warning)
    return report.with_messages(run.messages).with_gates(gates, judged)


def write_outputs(
    settings: Settings,
    report: Report,
    measured: Measured,
    inputs: Sequence[Path],
    reads: Reads,
    *,
    figure: Path | None = None,
    models: Sequence[Output] = (),
) -> Report:
    """Every rank calls this, and the first writes once it knows that the others are alive.

    A report file names the models that were read and written by their hashes, and so does the report returned.
    """
    reads.add()
    report = replace(report, paths=(*reads.paths, *(each.destination for each in models)))

    @cache
    def with_hashes() -> Report:
        files = hashed_files(inputs, models, settings.weights).items()
        return replace(
            report, provenance={**report.provenance, **{f"SHA-256 of {name}": _sha256(path) for name, path in files}}
        )

    data = [Path(source.name) for source in measured.rows.sources]
    outputs = [*report_outputs(settings, with_hashes, report, figure), *models] if ranks.index() == 0 else []
    if settings.predictions and ranks.index() == 0:
        outputs.insert(0, replace(predictions_output(measured, Path(settings.predictions)), private_as=data))
    write_together(outputs, when_drafted=lambda: ranks.gather(None))
    ranks.gather(None)  # so that a failure to rename fails every rank
    return with_hashes() if settings.report and ranks.index() == 0 else report


def report_outputs(
    settings: Settings, finished: Callable[[], Report], report: Report, figure: Path | None = None
) -> list[Output | Addition]:
    return [
        *(report_output(lambda: with_base_names(finished()), Path(path)) for path in settings.report),
        *(figure_output(with_base_names(report), path, kind) for kind, path in _figures(settings, figure).items()),
    ]


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in blocks(file, 0, path.stat().st_size):
            digest.update(block)
    return digest.hexdigest()


def _figures(settings: Settings, figure: Path | None) -> Mapping[str, Path]:
    paths = {"reliability": figure, "curves": settings.curves, "changes": settings.changes}
    return {kind: Path(path) for kind, path in paths.items() if path}
