"""Writing a run's reports, figures and predictions, together with its models."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from ic_tool.checkpoints.archive import blocks
from ic_tool.commands.early_checks import figure_paths
from ic_tool.commands.reads import Reads
from ic_tool.commands.settings import Settings
from ic_tool.commands.write_model import hashed_files
from ic_tool.core import ranks
from ic_tool.core.files import Addition, Output, write_together
from ic_tool.pipeline.measure import Measured
from ic_tool.report.base_names import base_namer, with_base_names
from ic_tool.report.report import Report
from ic_tool.report.writers import figure_output, predictions_output, report_output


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

    A report file names the models and the scored files by their hashes, and so does the report returned.
    """
    reads.add()
    report = replace(report, paths=(*report.paths, *reads.paths, *(each.destination for each in models)))

    @cache
    def with_hashes() -> Report:
        data = {path: path for each in measured.rows.sources if (path := Path(each.name)).is_file()}
        files = (hashed_files(inputs, models, settings.weights) | data).items()
        return replace(
            report, provenance={**report.provenance, **{f"SHA-256 of {name}": _sha256(path) for name, path in files}}
        )

    data = [Path(source.name) for source in measured.rows.sources]
    outputs = [*report_outputs(settings, with_hashes, report, figure), *models] if ranks.index() == 0 else []
    if settings.predictions and ranks.index() == 0:
        outputs.insert(
            0,
            replace(
                predictions_output(measured, Path(settings.predictions), base_namer(report.paths)), private_as=data
            ),
        )
    write_together(outputs, when_drafted=lambda: ranks.gather(None))
    ranks.gather(None)  # so that a failure to rename fails every rank
    return with_hashes() if settings.report and ranks.index() == 0 else report


def report_outputs(
    settings: Settings, finished: Callable[[], Report], report: Report, figure: Path | None = None
) -> list[Output | Addition]:
    return [
        *(report_output(lambda: with_base_names(finished()), Path(path)) for path in settings.report),
        *(figure_output(with_base_names(report), path, kind) for kind, path in figure_paths(settings, figure).items()),
    ]


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in blocks(file, 0, path.stat().st_size):
            digest.update(block)
    return digest.hexdigest()
