"""`calibrate`: resolve the inputs, run the pipeline, write."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ic_tool.backends.torch.devices import choose_device
from ic_tool.backends.torch.model import Model
from ic_tool.commands.destinations import as_paths, model_destinations, refuse_overwriting, warn_of_older_outputs
from ic_tool.commands.history import calibration_of
from ic_tool.commands.prepare import network_of, prepare
from ic_tool.commands.resources import memory_share
from ic_tool.commands.run import Run, model_options, start_run
from ic_tool.commands.settings import Settings
from ic_tool.commands.write_model import calibrated_outputs
from ic_tool.commands.write_outputs import check_files, checked_gates, provenance, report_of, write_outputs
from ic_tool.core import ranks
from ic_tool.core.calibration import Calibration
from ic_tool.core.choices import EnsembleLoss, FitSplit, Solver, Split
from ic_tool.core.errors import InputError
from ic_tool.core.files import Output
from ic_tool.core.messages import Message, Messages
from ic_tool.core.preprocessing import TextSettings
from ic_tool.core.progress import Progress, silent
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, among, plan_splits
from ic_tool.fit.calibrate_head import L2_UNUSED, needs_training_rows
from ic_tool.fit.options import FitOptions
from ic_tool.loading.load_model import load_model
from ic_tool.pipeline import calibrate as pipeline
from ic_tool.pipeline.calibrate_ensemble import calibrate_ensemble
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.seen_rows import recorded_ids, with_unseen_test_rows
from ic_tool.report.report import CalibrationSummary, Report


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
        check_files(settings, run.inputs, models=destinations)
        earlier = [calibration_of(model.checkpoint, run.messages) for model in loaded]
        splits = _plan(run, loaded, earlier)
        predictors = prepare(run, loaded, earlier, splits.validation or splits.test, partial(_spare_rows, run, splits))
        gates = checked_gates(settings, predictors[0].labelling.task, has_baseline=True)
        for network in (network_of(each.capturer) for each in predictors):
            if not network.readout.layers:
                raise InputError(
                    f"{network.name}: cannot be calibrated, since {network.limit}. ictool needs a last Linear "
                    "layer or 1 × 1 convolution with weights of its own. `ictool evaluate` still measures this model."
                )

        if settings.ensemble:
            result = calibrate_ensemble(run, predictors, splits, EnsembleLoss(settings.ensemble_loss))
        else:
            result = pipeline.calibrate(run, predictors[0], splits, _fit_options(settings))

        report = report_of(run, "calibrate", predictors[0], result.measured, gates)
        outputs: list[Output] = []
        if passed := ranks.agree(report.passed):
            # A dry run has no destinations.
            for predictor, head, known, destination in zip(
                predictors, result.heads, earlier, destinations, strict=False
            ):
                record = _record(run, predictor, splits, result).on_top_of(known)
                outputs += calibrated_outputs(predictor, head, record, splits.test, destination, options, force)
        else:
            warn_of_older_outputs(destinations, run.messages)
        fit, written = result.fit, tuple(map(str, destinations if passed else ()))
        summary = CalibrationSummary(
            fit.mode, fit.chosen, fit.reason, fit.temperature, fit.penalty, fit.candidates, written
        )
        report = replace(report, calibration=summary).with_messages(run.messages)
        write_outputs(settings, report, result.measured, models=outputs)
        return report


def _check_request(settings: Settings, models: int) -> None:
    if models > 1 and not settings.ensemble:
        raise InputError(
            f"{models} models were given. Pass --ensemble to calibrate their mixture, or give one at a time."
        )
    if settings.ensemble and models < 2:
        raise InputError("--ensemble: needs two models or more. Name every member.")
    only_temperature = settings.mode in ("auto", "T") and not settings.no_temperature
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
    uses_train = not settings.ensemble and needs_training_rows(_fit_options(settings), scale_only=False)
    splits = plan_splits(
        run.dataset,
        fit_split=fit_split,
        seed=run.seed,
        limit=settings.limit,
        held_out_ids=held_out,
        uses_train=uses_train,
    )
    run.messages.note(splits.rule)
    for model, calibration in zip(models, earlier, strict=True):
        if calibration:
            run.messages.note(
                f"{model.checkpoint.path}: was calibrated already (mode {calibration.mode}), and this builds on that. "
                "To start afresh, give the original."
            )
    return with_unseen_test_rows(run, splits, earlier)


def _spare_rows(run: Run, splits: Splits) -> Rows:
    if Split.TRAIN in run.dataset.given:
        return run.dataset.split(Split.TRAIN)
    return splits.validation or splits.test


def _fit_options(settings: Settings) -> FitOptions:
    return FitOptions(
        mode=settings.mode,
        l2=None if settings.l2 == "auto" else float(settings.l2),
        temperature=not settings.no_temperature,
        solver=Solver(settings.solver),
        epochs=settings.epochs,
        learning_rate=settings.lr,
        sgd_batch_size=settings.sgd_batch_size,
        use_training_rows=settings.use_training_rows,
        seed=settings.seed,
        memory=memory_share(settings),
    )


def _record(run: Run, predictor: Predictor, splits: Splits, result: pipeline.Calibrated) -> Calibration:
    """All but the heads."""
    fit, preprocessing, tokenizer = (
        result.fit,
        predictor.capturer.preprocessing,
        predictor.capturer.preprocessing.tokenizer,
    )
    return Calibration(
        (),
        predictor.labelling.task,
        fit.mode,
        fit.temperature,
        fit.penalty,
        fit.feature_scale,
        fit.feature_offset,
        preprocessing.images,
        preprocessing.guessed,
        TextSettings(tokenizer.source, tokenizer.max_length) if tokenizer else TextSettings(),
        used_rows=recorded_ids([splits.validation, result.train_rows]),
        reported_rows=recorded_ids([] if splits.in_sample else [splits.test]),
        provenance={"chosen": fit.chosen, "rows": splits.rule, **provenance(run, predictor)},
    )
