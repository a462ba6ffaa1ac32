"""Fitting a model's head, or an ensemble's temperature, and scoring the result as it will be stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ic_tool.backends.torch.readouts import LinearReadout, OutputReadout
from ic_tool.commands.resources import memory_budget
from ic_tool.commands.run import MEMORY_SHARE, Run
from ic_tool.commands.settings import Settings
from ic_tool.commands.write_model import refuse_overflow
from ic_tool.core import ranks
from ic_tool.core.choices import EnsembleLoss, Mode, Solver, Task
from ic_tool.core.curves import Curve
from ic_tool.core.errors import InputError
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.messages import warning
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits
from ic_tool.fit.calibrate_head import calibrate_head, check_options
from ic_tool.fit.mixture import mixture_temperature
from ic_tool.fit.options import FitOptions
from ic_tool.fit.result import Fit
from ic_tool.pipeline.capture_splits import capture_for_fitting, warn_of_overlap
from ic_tool.pipeline.checks.predictions import check_predictions
from ic_tool.pipeline.curves import curve_of
from ic_tool.pipeline.mixtures import growing_mixtures
from ic_tool.pipeline.predictor import Predictor
from ic_tool.report.build import Entry


@dataclass(frozen=True)
class Refit:
    fit: Fit
    changes: Mapping[str, Mapping[str, Tensor]]  # by model, then by tensor; none where nothing helped
    entries: Sequence[Entry]  # on the test rows: before, each stage, after
    train_rows: Rows | None = None  # those that shaped the result
    curves: Sequence[Curve] = ()


def refit_model(run: Run, subject: Predictor, splits: Splits) -> Refit:
    network, options = subject.network, _fit_options(run.settings)
    if scale_only := isinstance(network.readout, OutputReadout):
        run.messages.note(f"{network.name}: can only be scaled, as by a temperature, since {network.readout.limit}.")
    check_options(subject.labelling.task, options, has_validation=splits.validation is not None, scale_only=scale_only)
    rows = capture_for_fitting(run, subject, splits, options, scale_only)
    fit = ranks.agree(
        calibrate_head(
            subject.labelling,
            network.head,
            rows.train,
            rows.validation,
            options,
            scale_only=scale_only,
            progress=run.progress,
        )
    )
    test = rows.validation if splits.test is splits.validation else None
    test = test or subject.features(splits.test, "Test rows")
    before = subject.predictions(splits.test, test)
    if splits.test is not splits.validation:
        check_predictions(run, subject, splits.test, before, fitting=False, doubts=False)
    entries = [Entry(network.name, "original", before)]
    entries += [
        Entry(stage.name, "stage", subject.predictions(splits.test, test, stage.head)) for stage in fit.stages[:-1]
    ]
    changes, after = _as_stored(subject, splits.test, test, fit.stages[-1].head) if fit.stages else ({}, before)
    entries.append(Entry(fit.chosen, "final", after))
    epochs = (subject.predictions(splits.test, test, head) for head in (network.head, *fit.epochs))
    name = "IC-A" if options.mode is Mode.AFFINE else "IC-O"
    curves = [curve_of(name, "epoch", enumerate(epochs), run.settings.bins)] if fit.epochs else []
    return Refit(fit, {network.name: changes}, entries, rows.train_rows if fit.used_training_rows else None, curves)


def refit_ensemble(run: Run, subjects: Sequence[Predictor], splits: Splits) -> Refit:
    if subjects[0].labelling.task is Task.REGRESSION:
        raise InputError(
            "--ensemble: fits a temperature, which regression has none of. Calibrate each member by itself."
        )
    if splits.validation is None:
        raise InputError(
            f'{run.dataset.name}: a temperature needs held-out rows. Add "validation" or "test" to the spec.'
        )
    members = [subject.predict(splits.validation, f"Validation rows, {subject.network.name}") for subject in subjects]
    for subject, predictions in zip(subjects, members, strict=True):
        check_predictions(run, subject, splits.validation, predictions, fitting=True)
    warn_of_overlap(run, splits)
    loss = EnsembleLoss(run.settings.ensemble_loss)
    temperature, warnings = ranks.agree(mixture_temperature(members, loss))

    before, after, changes = [], [], {}
    for subject in subjects:
        test = subject.features(splits.test, f"Test rows, {subject.network.name}")
        before.append(subject.predictions(splits.test, test))
        scaled = subject.network.head.scaled(1 / temperature)
        changes[subject.network.name], predictions = _as_stored(subject, splits.test, test, scaled)
        after.append(predictions)
    name, helped = f"ensemble of {len(subjects)}", temperature != 1
    aim = "Brier score" if loss is EnsembleLoss.BRIER else "loss"
    fit = Fit(
        stages=(),
        mode=Mode.TEMPERATURE if helped else "none",
        chosen="one temperature for every member" if helped else "unchanged",
        reason=f"It minimises the mixture's {aim} on the validation rows." if helped else "No temperature helps.",
        temperature=temperature,
        messages=tuple(map(warning, warnings)),
    )
    entries = [
        Entry(name, "original", growing_mixtures(before)[-1]),
        Entry(f"{name} + T", "final", growing_mixtures(after)[-1]),
    ]
    return Refit(fit, changes, entries)


def _as_stored(subject: Predictor, rows: Rows, features: Features, head: Head) -> tuple[dict[str, Tensor], Predictions]:
    """The tensors that will be written, and the predictions that they give after rounding to their dtype."""
    network = subject.network
    changes = network.readout.changes(head, network.model.checkpoint.tensors)
    refuse_overflow(network.model.checkpoint, changes)
    if isinstance(network.readout, LinearReadout):
        return changes, subject.predictions(rows, features, network.readout.head(changes))
    if all(tensor.dtype in (torch.float32, torch.float64) for tensor in changes.values()):
        return changes, subject.predictions(rows, features, head)
    # Rounding happens below the logits here, so only another pass shows its effect.
    rounded = replace(subject.capturer, network=replace(network, stand_ins=changes))
    return changes, replace(subject, capturer=rounded).predict(rows, "Test rows, rounded head")


def _fit_options(settings: Settings) -> FitOptions:
    return FitOptions(
        mode=Mode(settings.mode),
        l2=None if settings.l2 == "auto" else float(settings.l2),
        temperature=not settings.no_temperature,
        solver=Solver(settings.solver),
        epochs=settings.epochs,
        learning_rate=settings.lr,
        sgd_batch_size=settings.sgd_batch_size,
        seed=settings.seed,
        memory=int(memory_budget(settings) * MEMORY_SHARE),
    )
