"""`calibrate`: resolve the inputs, run the pipeline, write."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from ic_tool.backends.torch.devices import full_precision, joined_job
from ic_tool.commands.batchnorm import check_other_outputs, with_fresh_statistics
from ic_tool.commands.decisions import with_decisions
from ic_tool.commands.deployment import check_prior, with_thresholds
from ic_tool.commands.destinations import note_older_outputs, side_files
from ic_tool.commands.early_checks import check_early, check_files, check_slicings, checked_gates
from ic_tool.commands.fit_options import check_options, check_request, fit_options
from ic_tool.commands.global_state import keeping_global_state
from ic_tool.commands.make_report import report_of
from ic_tool.commands.models import Given, Models, as_list, files_among, open_models
from ic_tool.commands.prepare import require_same_labelling, tokenizer_folders
from ic_tool.commands.reads import watching_reads
from ic_tool.commands.record import record_of
from ic_tool.commands.remedies import messages_for
from ic_tool.commands.run import Run, start_run
from ic_tool.commands.settings import Settings
from ic_tool.commands.write_outputs import write_outputs
from ic_tool.core import ranks
from ic_tool.core.choices import FitSplit, Split
from ic_tool.core.deployment import ESTIMATE
from ic_tool.core.errors import stopped
from ic_tool.core.messages import Messages
from ic_tool.core.progress import Progress, silent
from ic_tool.core.signature import Signature
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, plan_splits
from ic_tool.fit.products import products_on
from ic_tool.pipeline.calibrate_ensemble import calibrate_ensemble
from ic_tool.pipeline.conclude import Calibrated
from ic_tool.pipeline.decide import with_rows_for_the_rule
from ic_tool.pipeline.seen_rows import with_unseen_test_rows
from ic_tool.report.record import CalibrationSummary
from ic_tool.report.report import Report


@keeping_global_state()
@joined_job()
def calibrate(
    models: Given,
    data: object,
    settings: Settings | None = None,
    *,
    output: Path | str | None = None,
    force: bool = False,
    trust: bool = False,
    progress: Progress = silent,
) -> Report:
    """Give the model a better last layer, unless a gate fails or `dry_run` is set.

    A checkpoint is written again with it. A module in memory is left as it is, and its copy is `report.model`.
    `data` is a path or a name; or a Dataset, a DataLoader, `(x, y)`, or a dict of those by split.
    An open doubt raises an InputError, which carries the `report`.
    """
    settings = settings or Settings()
    given = as_list(models, settings)
    check_request(settings, len(given))
    check_early(settings, has_baseline=True)
    named = [] if output is None or Path(output).is_dir() else [Path(output)]
    with watching_reads([*side_files(settings), *named]) as reads, ExitStack() as cleanup:
        reads.add(files_among(given))
        messages = messages_for(settings)
        opened, baseline = open_models(given, settings, trust, messages, output), _baseline(settings, trust, messages)
        facts = replace(opened.facts, signature=Signature.union([each.facts.signature for each in (opened, *baseline)]))
        run = cleanup.enter_context(start_run(data, facts, settings, progress, messages, opened.calibrations))
        reads.add([*run.inputs, *(path for each in (opened, *baseline) for path in each.paths)])
        destinations = [] if settings.dry_run else opened.destinations(run, output, force)
        check_files(settings, models=destinations)
        reads.add(destinations=destinations)

        splits = _plan(run, opened, baseline)
        rows, spare = splits.validation or splits.test, partial(_spare_rows, run, splits)
        check_slicings(settings, rows)
        predictors = with_thresholds(run, opened.prepare(run, rows, spare, fitting=True), opened.calibrations)
        predictors, compared = with_decisions(run, predictors, [None] * len(predictors)), []
        for each in baseline:
            own = with_thresholds(run, each.prepare(run, rows, spare, fitting=False), each.calibrations)
            compared += with_decisions(run, own, each.calibrations)
        require_same_labelling([*predictors, *compared])
        reads.add(tokenizer_folders([*predictors, *compared]))
        check_options(run, predictors[0], has_validation=splits.validation is not None)
        check_prior(run, predictors[0].labelling, movers=predictors)
        gates = checked_gates(settings, predictors[0], has_baseline=True)
        if predictors[0].backend.describe().get("device") in (None, run.device.type):
            cleanup.enter_context(products_on(run.device))
            cleanup.enter_context(full_precision(run.device))

        given_one, old = predictors[0], next(iter(compared), None)
        other, statistics = (
            with_fresh_statistics(run, given_one, splits, trust, cleanup) if settings.batchnorm else (None, ())
        )
        if settings.ensemble:
            result = calibrate_ensemble(run, predictors, splits, fit_options(run), old)
        else:
            result = opened.calibrated(run, given_one, splits, other, old)
        if other and result.predictors[0] is other.predictor:
            check_other_outputs(run, given_one)
        else:
            statistics = ()

        report = report_of(run, "calibrate", predictors[0], result.measured, gates, result.against_baseline)
        summary = _summary(result)
        report, outputs = replace(report, calibration=summary, splits=_counts(splits, result.train_rows)), []
        if not ranks.agree(report.passed):
            note_older_outputs(destinations, messages)
        elif not settings.dry_run:
            records = (
                replace(record_of(run, each, splits, result, reads.paths), statistics=statistics) for each in predictors
            )
            records = (record.on_top_of(known) for record, known in zip(records, opened.calibrations, strict=True))
            members = list(zip(result.predictors, result.heads, records, strict=True))
            for member, destination in zip(members, destinations, strict=False):
                outputs += opened.outputs(*member, splits.test, destination, force)
            copies = [opened.calibrated_copy(*member, splits.test) for member in members]
            report = replace(report, model=copies if settings.ensemble and copies[0] is not None else copies[0])
            report = replace(report, calibration=replace(summary, outputs=tuple(map(str, destinations))))
        report = replace(report, notes=messages.notes, paths=tuple(destinations))
        report = write_outputs(settings, report, result.measured, files_among(given), reads, models=outputs)
    if report.doubts:
        raise stopped(report)
    return report


def _baseline(settings: Settings, trust: bool, messages: Messages) -> list[Models]:
    """The one that is named, if a gate needs it. Without one, "baseline" is the original."""
    if not settings.baseline:
        return []
    if not any(gate.against_baseline for gate in checked_gates(settings, None, has_baseline=True)):
        messages.note(f"{settings.baseline}: is not used, since no gate compares with the baseline.")
        return []
    messages.note(f'In the gates, "baseline" is {settings.baseline}.')
    return [open_models(as_list(settings.baseline, settings), settings, trust, messages)]


def _plan(run: Run, models: Models, baseline: Sequence[Models]) -> Splits:
    settings = run.settings
    if settings.unlabeled and run.prior != ESTIMATE and not settings.batchnorm:
        run.messages.note(
            f"{settings.unlabeled}: is not used. Add --prior estimate or --batchnorm, or leave --unlabeled out."
        )
    fit_split = FitSplit(settings.fit_split) if settings.fit_split else None
    may_refit = not (settings.ensemble or models.facts.finds_boxes)
    uses_train = may_refit and fit_options(run).needs_training_rows(scale_only=False)
    splits = plan_splits(
        run.dataset,
        fit_split=fit_split,
        seed=run.seed,
        limit=settings.limit,
        trainings=models.trainings if len(models.trainings) == len(models.names) else (),
        uses_train=uses_train,
    )
    run.messages.note(splits.rule)
    for name, calibration in zip(models.names, models.calibrations, strict=True):
        if calibration and calibration.changes:
            run.messages.note(
                f"{name}: was calibrated already (mode {calibration.mode}), and this builds on that. "
                "To start afresh, give the original."
            )
    splits = with_unseen_test_rows(run, splits, [known for each in (models, *baseline) for known in each.calibrations])
    return with_rows_for_the_rule(run, splits, models.calibrations)


def _summary(result: Calibrated) -> CalibrationSummary:
    fit = result.fit
    chosen = fit.mode, fit.chosen, fit.reason, fit.temperature, fit.penalty, fit.candidates
    return CalibrationSummary(*chosen, remark=result.remark, score_floor=fit.score_floor)


def _spare_rows(run: Run, splits: Splits) -> Rows:
    if Split.TRAIN in run.dataset.given:
        return run.dataset.split(Split.TRAIN)
    return splits.validation or splits.test


def _counts(splits: Splits, train: Rows | None) -> dict[str, int]:
    parts = {"train": train, "validation": splits.validation, "threshold": splits.for_rule, "test": splits.test}
    return {name: len(rows) for name, rows in parts.items() if rows}
