"""From a head and its inputs to a better head: the entry to this layer."""

from dataclasses import replace

import torch
from torch import Tensor

from ic_tool.core import ranks
from ic_tool.core.choices import Solver
from ic_tool.core.errors import InputError, listing
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.messages import Doubt, Message, doubt, note
from ic_tool.core.predictions import Labelling
from ic_tool.core.progress import Progress, silent
from ic_tool.fit import named
from ic_tool.fit.candidates import corrections, methods_for
from ic_tool.fit.design_effect import design_effect
from ic_tool.fit.fit_data import TRAINING, VALIDATION, FitData
from ic_tool.fit.methods import AUTO, METHODS, TEMPERATURE
from ic_tool.fit.options import FitOptions
from ic_tool.fit.result import Fit, HeldOut
from ic_tool.fit.scoring import Scorer
from ic_tool.fit.selection import select
from ic_tool.fit.units import fit_times, head_times, targets_over
from ic_tool.tasks.definition import TaskDefinition
from ic_tool.tasks.loss import Loss
from ic_tool.tasks.table import task_of
from ic_tool.tasks.targets import ignored_outputs


def calibrate_head(
    labelling: Labelling,
    head: Head,
    train: Features | None,
    validation: Features | None,
    options: FitOptions,
    *,
    scale_only: bool = False,
    progress: Progress = silent,
    in_units_of: tuple[Head, Features] | None = None,
) -> Fit:
    """Fit on the training rows and select on the validation rows; with no training rows, do both on those by folds.

    Under torchrun, every rank calls this if the training rows are sharded. Regression targets are in the model's units.
    `in_units_of` are another fit's head and validation rows, whose losses this one's must be comparable with.
    """
    task, mode = task_of(labelling), options.mode_for(scale_only=scale_only)
    loss, units = _loss_and_units(task, *(in_units_of or (head, validation or train)))
    unlabelled = ignored_outputs(labelling) if loss.ignores_shift else []
    loss = loss.ignoring(unlabelled)
    if units is not None:
        head, train, validation = (
            head_times(head, 1 / units),
            targets_over(train, units),
            targets_over(validation, units),
        )

    def prepared(features: Features | None, name: str) -> FitData | None:
        if features is None or features.rows == 0:
            return None
        return FitData.of(features, head, loss, name, seed=options.seed, memory=options.memory)

    training = prepared(train if options.needs_training_rows(scale_only=scale_only) else None, TRAINING)
    held_out, method = prepared(validation, VALIDATION), METHODS.get(mode)
    if (rows := training or held_out) is None:
        raise InputError("There are no rows to fit on. Check the data.")
    dependence = design_effect(held_out, head) if held_out else 1.0
    scorer = Scorer(
        loss, head.outputs, labelling.task, options.temperature and task.has_classes, dependence, options.brier
    )
    if mode == TEMPERATURE:
        fit = named.temperature_alone(head, rows, scorer)
    elif options.solver is Solver.SGD:
        fit = named.by_sgd(mode, head, rows, held_out, scorer, options, progress)
    elif method:
        with progress("Fitting", None):
            if held_out is None or options.l2 is not None or not method.penalised:
                fit = named.with_penalty(method, head, rows, held_out, scorer, options.l2)
            else:
                fit = named.with_best_penalty(method, head, rows, held_out, scorer)
    else:
        assert validation is not None and held_out is not None  # noqa: PT018
        methods = (
            [] if scale_only else methods_for(head, has_classes=task.has_classes, keep_ranking=options.keep_ranking)
        )
        found = corrections(head, training, held_out, scorer, methods, progress)
        fit = select(head, found, scorer, keeps_overlap=validation.owners is not None)

    if options.batchnorm and held_out is not None:
        fit = replace(fit, held_out=_held_out(fit, head, held_out, scorer))
    messages = list(fit.messages)
    if unlabelled and fit.mode not in ("none", TEMPERATURE):
        names = listing([f'"{labelling.names[each]}"' for each in unlabelled])
        messages.append(note(f"The label of class {names} is ignored, so the refit has learnt to predict it less."))
    protected = mode == TEMPERATURE or (options.l2 is None and options.solver is Solver.EXACT)
    for each in (training, held_out if training is None or mode == AUTO else None):
        messages += _unseen_classes(labelling, head, each, protected, fit)
    fit = replace(fit if units is None else fit_times(fit, units), messages=tuple(messages))
    return ranks.agree(fit) if rows.table.sharded else fit


def _held_out(fit: Fit, head: Head, rows: FitData, scorer: Scorer) -> HeldOut:
    loss = next((each.loss for each in fit.candidates if each.verdict == "chosen"), None)
    if loss is None:
        loss = scorer.score([rows.scored_under(fit.stages[-1].head if fit.stages else head)], temperature=False).loss
    return HeldOut(loss, scorer.nat(loss, rows.scored.rows))


def _loss_and_units(task: TaskDefinition, head: Head, rows: Features | None) -> tuple[Loss, Tensor | None]:
    if task.has_classes or rows is None:
        return task.loss, None
    parts = [(head.logits(chunk.features), chunk.targets) for chunk in rows]
    found = task.loss_to_fit(*map(torch.cat, zip(*parts, strict=True))) if parts else (task.loss, None)
    return ranks.agree(found, ranks.count() - 1) if rows.sharded else found  # the last rank always has rows


def _unseen_classes(labelling: Labelling, head: Head, rows: FitData | None, protected: bool, fit: Fit) -> list[Message]:
    if rows is None or rows.unseen is None:
        return []
    fact = f"The {rows.name} {task_of(labelling).describe_missing(rows.missing, labelling.names)}"
    if (
        protected
        and len(labelling.names) == head.outputs
        and not rows.lack_an_expected_class(head, 1 / fit.temperature)
    ):
        return [note(f"{fact}. That is no surprise on {rows.table.rows:,} rows, and no refit pushes it down.")]
    if fit.mode in ("none", TEMPERATURE) and rows.loss.ignores_shift and 2 * int(rows.unseen.sum()) < head.outputs:
        return [note(f"{fact}, so no class was refitted. Rows that cover it would allow that.")]
    effect = "a refit may lower its recall" if protected else "a refit learns never to predict it"
    return [doubt(Doubt.LABELS, f"{fact}, so it cannot be calibrated, and {effect}. Add rows that cover it.")]
