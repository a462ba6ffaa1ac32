"""`predict`: a model's probabilities and decisions for rows that have no labels."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa

from ic_tool.checkpoints.calibration_file import read_calibration
from ic_tool.commands.decisions import check_rule, with_decisions
from ic_tool.commands.deployment import with_thresholds
from ic_tool.commands.destinations import check_new
from ic_tool.commands.global_state import keeping_global_state
from ic_tool.commands.model_maps import map_at
from ic_tool.commands.models import Given, Models, as_list, files_among, open_models
from ic_tool.commands.predict_detections import predict_detections
from ic_tool.commands.prepare import tokenizer_folders
from ic_tool.commands.reads import watching_reads
from ic_tool.commands.remedies import messages_for
from ic_tool.commands.run import Run, start_run
from ic_tool.commands.settings import Settings
from ic_tool.core.choices import ScoreKind, Split
from ic_tool.core.decision import Decision
from ic_tool.core.errors import InputError, listing, stopped
from ic_tool.core.files import Output, write_together
from ic_tool.core.messages import Message
from ic_tool.core.progress import Progress, silent
from ic_tool.data.rows import Rows
from ic_tool.pipeline.predict import outputs_of
from ic_tool.pipeline.predictor import Predictor
from ic_tool.report.cells import write_tables
from ic_tool.report.decisions_table import predicted_columns
from ic_tool.report.text import counted
from ic_tool.report.writers import SUFFIXES


@dataclass(frozen=True)
class Predicted:
    rows: int
    output: Path | None
    decision: Decision | None
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    doubts: tuple[str, ...]
    table: pa.Table | None = field(default=None, repr=False)  # where no output was named

    @property
    def passed(self) -> bool:
        return not self.doubts

    @property
    def conclusion(self) -> str:
        if self.doubts:
            return f"Stopped: a doubt is open ({', '.join(self.doubts)}), so nothing was written."
        by = f", and decided by {self.decision}" if self.decision else ""
        return f"Predicted {counted(self.rows, 'row')}{by}{f'; wrote {self.output}' if self.output else ''}."

    def __str__(self) -> str:
        return "\n".join([self.conclusion, *(f"Doubt: {each}" for each in self.warnings)])


@keeping_global_state()
def predict(
    models: Given,
    data: object,
    settings: Settings | None = None,
    *,
    output: Path | str | None = None,
    force: bool = False,
    trust: bool = False,
    progress: Progress = silent,
    _messages: Sequence[Message] = (),
) -> Predicted:
    """A line for each row, in their order: to `output`, a .csv or a .parquet, or else as the result's `table`.

    The model is fed as its calibration records. An open doubt raises an InputError, which carries the `report`.
    """
    settings, path = replace(settings or Settings(), no_cache=True), Path(output) if output else None
    if not settings.scores and (
        maps := [
            each for each in files_among(as_list(models, settings)) if each.suffix == ".ictool" and not map_at(each)
        ]
    ):
        settings = replace(settings, scores=read_calibration(maps[0]).scores)
    given, messages = as_list(models, settings), messages_for(settings, _messages)
    if settings.scores == ScoreKind.DETECTIONS:
        entries, rule = predict_detections(files_among(given), data, settings, path, force)
        return Predicted(len(entries), path, rule, (), (), (), None if path else pa.Table.from_pylist(entries))
    _check_request(settings, len(given), path)
    with watching_reads(filter(None, [path])) as reads, ExitStack() as stack:
        reads.add(files_among(given))
        opened = open_models(given, settings, trust, messages)
        if opened.facts.finds_boxes:
            raise InputError(f"{opened.names[0]}: is a detector, and `predict` runs none. Run it in your own code.")
        messages.accept(name for each in opened.calibrations if each for name in each.accepted)
        run = stack.enter_context(
            start_run(data, opened.facts, settings, progress, messages, opened.calibrations, is_labelled=False)
        )
        reads.add([*opened.paths, *run.inputs])
        if path:
            check_new(path, reads.paths, force)
        _require_known_feeding(run, opened)
        rows = Rows.of(run.dataset.sources[Split.TEST])
        predictors = opened.prepare(run, rows, partial(_no_rows_to_search, opened), fitting=False)
        predictors = with_thresholds(run, predictors, opened.calibrations)
        predictors = with_decisions(run, predictors, opened.calibrations, judged=len(predictors))
        reads.add(tokenizer_folders(predictors))
        decision = _decision(predictors)

        def so_far() -> Predicted:
            result = Predicted(len(rows), path, decision, messages.warnings, messages.notes, messages.doubts)
            if result.doubts:
                raise stopped(result)
            return result

        so_far()
        tables = _tables(run, predictors, rows, decision or _at_threshold(predictors[0]))
        if path is None:
            table = pa.concat_tables(tables)
            return replace(so_far(), table=table)
        private_as = [Path(rows.sources[0].name)]
        write_together([Output(path, partial(write_tables, tables), force, private_as)], when_drafted=so_far)
        return so_far()


def _check_request(settings: Settings, models: int, path: Path | None) -> None:
    check_rule(settings)
    if (models > 1) != settings.ensemble:
        raise InputError("predict takes one model, or with --ensemble every member of one.")
    if path and path.suffix.lower() not in SUFFIXES["predictions file"]:
        raise InputError(f"{path}: the suffix says which format to write. End the name in .csv or .parquet.")


def _require_known_feeding(run: Run, models: Models) -> None:
    """With no labels, no check would notice columns in the wrong order or units."""
    source, dataset = run.dataset.sources[Split.TEST], run.dataset
    for name, known in zip(models.names, models.calibrations, strict=True):
        is_by_table = known and not known.scores and "features" in known.provenance
        if known and not known.labelling and (is_by_table or known.task == "regression"):
            raise InputError(
                f"{name}: was calibrated by a release that did not record its columns' encoding and its target's "
                "units. Calibrate the original again."
            )
        if is_by_table and source.encoding is None:
            run.messages.note(f"{name}: was calibrated on a table, and these inputs go in as they stand, not encoded.")
    is_stated = dataset.columns.encoding or dataset.columns.features or dataset.paths[:1] != (Path(source.name),)
    if source.encoding and source.kind == "tensors" and not (is_stated or run.settings.scores):
        raise InputError(
            f"{models.names[0]}: has no record of its input columns, and without labels nothing would show a wrong "
            f"guess. Name them with --features, among {listing(source.column_names(), 12)}; or calibrate it first."
        )


def _no_rows_to_search(models: Models) -> NoReturn:
    raise InputError(
        f"{models.names[0]}: has no record of its preprocessing, and without labels none can be tried. Give what "
        "production uses, with --normalize and any --resize and --crop; or calibrate it first."
    )


def _decision(predictors: Sequence[Predictor]) -> Decision | None:
    first = predictors[0].decision
    is_shared = all(each.decision == first for each in predictors)
    return first if first and first.thresholds and is_shared and first.members == len(predictors) else None


def _at_threshold(predictor: Predictor) -> Decision | None:
    """A threshold is what some two costs would give."""
    threshold = predictor.threshold
    return None if threshold is None else Decision("cost", (threshold, 1 - threshold), (threshold,))


def _tables(run: Run, predictors: Sequence[Predictor], rows: Rows, decision: Decision | None) -> Iterator[pa.Table]:
    kept = [
        (name, pa.array(each) if isinstance(each, list | np.ndarray) else each)
        for name, each in rows.sources[0].other_columns()
    ]
    start = 0
    for outputs in outputs_of(run, predictors, rows):
        added = predicted_columns(outputs, predictors[0].labelling, decision)
        names = [f"input_{name}" if name in added else name for name, _ in kept]
        if clashes := [name for name, _ in kept if name in added]:
            run.messages.note(f'{rows.sources[0].name}: its own {listing(clashes)} is written with "input_" before it.')
        yield pa.table([*(each[start : start + len(outputs)] for _, each in kept), *added.values()], [*names, *added])
        start += len(outputs)
