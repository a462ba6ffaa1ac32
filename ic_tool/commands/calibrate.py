"""`calibrate`: load, capture, fit, choose, report, write, verify."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ic_tool.backends.torch.devices import choose_device
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.readouts import OutputReadout
from ic_tool.commands.destinations import as_paths, model_destinations, refuse_overwriting, warn_of_older_outputs
from ic_tool.commands.history import calibration_of, recorded_ids, seen_before
from ic_tool.commands.run import Run, model_options, start_run
from ic_tool.commands.settings import Settings
from ic_tool.commands.write_model import head_changes, model_outputs, verify_behaviour
from ic_tool.commands.write_outputs import check_files, checked_gates, deliver, grouping, measure, provenance
from ic_tool.core import ranks
from ic_tool.core.calibration import Calibration
from ic_tool.core.choices import EnsembleLoss, FitSplit, Mode, Solver, Split
from ic_tool.core.errors import InputError
from ic_tool.core.files import Output
from ic_tool.core.messages import Message, Messages
from ic_tool.core.preprocessing import TextSettings
from ic_tool.core.progress import Progress, silent
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, among, plan_splits, sample
from ic_tool.fit.calibrate_head import L2_UNUSED
from ic_tool.loading.load_model import ModelOptions, load_model
from ic_tool.pipeline.checks.leaks import check_copies, without_validation_copies
from ic_tool.pipeline.checks.result import check_result
from ic_tool.pipeline.fitting import Refit, refit_ensemble, refit_model
from ic_tool.pipeline.predictor import Predictor, prepare
from ic_tool.report.report import CalibrationSummary, Report

_VERIFIED_ROWS = 8


def calibrate(
    models: Path | str | Sequence[Path | str],
    data: Path | str,
    settings: Settings | None = None,
    *,
    output: Path | str | None = None,
    force: bool = False,
    trust: bool = False,
    progress: Progress = silent,
    _messages: Sequence[Message] = (),
) -> Report:
    """Write the same checkpoint with a better last layer, unless the report fails or `dry_run` is set."""
    settings, paths = settings or Settings(), as_paths(models)
    _check_request(settings, len(paths))
    checked_gates(settings, None, has_baseline=True)
    options = model_options(settings, trust)
    choose_device(settings.device)
    check_files(settings, paths)
    loaded = [load_model(path, options) for path in paths]
    with start_run(data, loaded, settings, progress, Messages(_messages)) as run:
        _check_unused_settings(run)
        destinations = [] if settings.dry_run else model_destinations(paths, output, force)
        for destination in destinations:
            refuse_overwriting(destination, run.inputs)
        check_files(settings, [*paths, *run.inputs], models=destinations)
        earlier = [calibration_of(model.checkpoint, run.messages) for model in loaded]
        splits = _plan(run, loaded, earlier)
        grouping(settings, splits.test)
        subjects = prepare(run, loaded, earlier, splits.validation or splits.test, partial(_spare_rows, run, splits))
        gates = checked_gates(settings, subjects[0].labelling.task, has_baseline=True)
        for subject in subjects:
            if isinstance(readout := subject.network.readout, OutputReadout) and not readout.layers:
                raise InputError(
                    f"{subject.network.name}: cannot be calibrated, since {readout.limit}. ictool needs a last Linear "
                    "layer or 1 × 1 convolution with weights of its own. `ictool evaluate` still measures this model."
                )

        refit = refit_ensemble(run, subjects, splits) if settings.ensemble else refit_model(run, subjects[0], splits)
        fit = refit.fit
        run.messages.add(*fit.messages)
        summary = CalibrationSummary(fit.mode, fit.chosen, fit.reason, fit.temperature, fit.penalty, fit.candidates, ())
        report = measure(
            run,
            "calibrate",
            subjects[0],
            refit.entries,
            splits.test,
            gates,
            in_sample=splits.in_sample,
            curves=refit.curves,
            calibration=summary,
        )
        check_result(run, subjects[0], splits, refit, report)
        outputs: list[Output] = []
        if ranks.agree(report.with_messages(run.messages).passed):
            for member in zip(subjects, earlier, destinations, strict=False):  # a dry run has no destinations
                outputs += _model_outputs(run, splits, refit, options, force, *member)
            report = replace(report, calibration=replace(summary, outputs=tuple(map(str, destinations))))
        else:
            warn_of_older_outputs(destinations, run.messages)
        report = report.with_messages(run.messages)
        deliver(settings, report, subjects[0], refit.entries, splits.test, models=outputs)
        return report


def _check_request(settings: Settings, models: int) -> None:
    if models > 1 and not settings.ensemble:
        raise InputError(
            f"{models} models were given. Pass --ensemble to calibrate their mixture, or give one at a time."
        )
    if settings.ensemble and models < 2:
        raise InputError("--ensemble: needs two models or more. Name every member.")
    only_temperature = settings.mode in (Mode.AUTO, Mode.TEMPERATURE) and not settings.no_temperature
    if settings.ensemble and (not only_temperature or settings.solver is Solver.SGD):
        raise InputError("--ensemble: fits one shared temperature. Drop --mode, --solver and --no-temperature.")
    if settings.ensemble_loss is not EnsembleLoss.LOG and not settings.ensemble:
        raise InputError("--ensemble-loss: is for an ensemble's temperature. Add --ensemble, or leave it out.")
    if settings.curves and settings.solver is not Solver.SGD:
        raise InputError("--curves: draws each epoch of --solver sgd. Add that flag.")


def _check_unused_settings(run: Run) -> None:
    settings = run.settings
    if settings.solver is not Solver.SGD and (
        settings.lr or settings.sgd_batch_size or settings.epochs != Settings.epochs
    ):
        run.messages.warn("--epochs, --lr and --sgd-batch-size were ignored. Add --solver sgd, or leave them out.")
    if settings.ensemble and settings.l2 not in ("auto", 0):
        run.messages.note(L2_UNUSED)
    if settings.baseline:
        text = f"calibrate compares its result with the model that it was given, not with {settings.baseline}."
        if any(gate.against_baseline for gate in checked_gates(settings, None, has_baseline=True)):
            run.messages.warn(
                f'{text} In its gates, "baseline" is that original. To gate against {settings.baseline}, run '
                "`ictool evaluate` on the output, and give that command the baseline or the gates as flags."
            )
        else:
            run.messages.note(text)


def _plan(run: Run, models: Sequence[Model], earlier: Sequence[Calibration | None]) -> Splits:
    settings = run.settings
    held_out = None
    for model in models:
        record = model.training.validation_rows if model.training else torch.empty(0, dtype=torch.int64)
        held_out = record if held_out is None else held_out[among(held_out, record)]
    fit_split = FitSplit(settings.fit_split) if settings.fit_split else None
    splits = plan_splits(
        run.dataset, fit_split=fit_split, seed=settings.seed, limit=settings.limit, held_out_ids=held_out
    )
    on_validation_alone = settings.ensemble or settings.mode in (Mode.TEMPERATURE, Mode.VECTOR, Mode.MATRIX)
    unused = (
        " This method fits on the rows that choose."
        if on_validation_alone and splits.list_train and not splits.in_sample
        else ""
    )
    run.messages.note(splits.rule + unused)
    for model, calibration in zip(models, earlier, strict=True):
        if calibration:
            run.messages.note(
                f"{model.checkpoint.path}: was calibrated already (mode {calibration.mode}), and this builds on that. "
                "To start afresh, give the original."
            )
    splits = without_validation_copies(run, splits)
    check_copies(run, splits.held_out)
    seen = seen_before(splits.test, earlier)
    if splits.in_sample or not seen.any():
        return splits
    if seen.all():
        run.messages.note("The earlier calibration was fitted or chosen on every row reported on.")
        return replace(splits, in_sample=True)
    run.messages.note(f"Left out {int(seen.sum()):,} test rows that the earlier calibration was fitted or chosen on.")
    return replace(splits, test=splits.test.take(~seen))


def _spare_rows(run: Run, splits: Splits) -> Rows:
    if Split.TRAIN in run.dataset.given:
        return run.dataset.split(Split.TRAIN)
    return splits.validation or splits.test


def _model_outputs(
    run: Run,
    splits: Splits,
    refit: Refit,
    options: ModelOptions,
    force: bool,
    subject: Predictor,
    earlier: Calibration | None,
    destination: Path,
) -> list[Output]:
    network, fit = subject.network, refit.fit
    checkpoint, changes = network.model.checkpoint, refit.changes[network.name]
    preprocessing = subject.capturer.preprocessing
    tokenizer = preprocessing.tokenizer
    calibration = Calibration(
        head_changes(checkpoint, network.readout.layers, changes),
        subject.labelling.task,
        fit.mode,
        fit.temperature,
        fit.penalty,
        fit.feature_scale,
        fit.feature_offset,
        preprocessing.images,
        preprocessing.guessed,
        TextSettings(tokenizer.source, tokenizer.max_length) if tokenizer else TextSettings(),
        used_rows=recorded_ids([splits.validation, refit.train_rows]),
        reported_rows=recorded_ids([] if splits.in_sample else [splits.test]),
        provenance={"chosen": fit.chosen, "rows": splits.rule, **provenance(run, subject)},
    ).on_top_of(earlier)
    rows = sample(splits.test, _VERIFIED_ROWS, run.settings.seed)
    inputs = next(rows.batches(_VERIFIED_ROWS, preprocessing))
    verify = partial(verify_behaviour, network, changes, inputs, options)
    return model_outputs(checkpoint, changes, calibration, destination, verify, force)
