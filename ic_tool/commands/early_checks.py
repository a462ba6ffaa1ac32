"""The gates, the slices and the files to write, checked before the model runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ic_tool.backends.torch.devices import choose_device
from ic_tool.checkpoints.folder_files import is_description
from ic_tool.commands.decisions import check_rule
from ic_tool.commands.destinations import check_writable, refuse_repeats
from ic_tool.commands.settings import Settings
from ic_tool.core.errors import InputError, suggestion
from ic_tool.data.rows import Rows
from ic_tool.data.slicing import slicing_of
from ic_tool.metrics.catalogue import METRICS
from ic_tool.metrics.gates import Gate, check_gates, parse_gate
from ic_tool.pipeline.predictor import Predictor
from ic_tool.report.writers import SUFFIXES
from ic_tool.rules.table import RULES
from ic_tool.tasks.table import task_of


def checked_gates(settings: Settings, predictor: Predictor | None, has_baseline: bool) -> list[Gate]:
    gates = [parse_gate(text) for text in settings.require]
    metrics = task_of(predictor.labelling).metrics_of(predictor.labelling) if predictor else None
    if metrics and predictor and predictor.decision:
        metrics += tuple(METRICS[name] for name in RULES[predictor.decision.rule].metrics)
    check_gates(gates, metrics, has_baseline=has_baseline, has_slices=bool(settings.by), strict=settings.strict)
    return gates


def check_early(settings: Settings, *, has_baseline: bool, figure: Path | None = None) -> None:
    """What can be refused before a model is loaded."""
    checked_gates(settings, None, has_baseline)
    check_rule(settings)
    choose_device(settings.device)
    check_files(settings, figure=figure)


def check_slicings(settings: Settings, rows: Rows) -> None:
    for by in settings.by:
        slicing_of(rows, by)


def check_files(settings: Settings, *, figure: Path | None = None, models: Sequence[Path] = ()) -> None:
    files = [("report", Path(path)) for path in settings.report]
    files += [("figure", path) for path in figure_paths(settings, figure).values()]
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


def figure_paths(settings: Settings, figure: Path | None) -> Mapping[str, Path]:
    paths = {"reliability": figure, "curves": settings.curves, "changes": settings.changes}
    return {kind: Path(path) for kind, path in paths.items() if path}
