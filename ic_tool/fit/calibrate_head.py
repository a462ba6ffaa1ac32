"""From a head and its inputs to a better head: the entry to this layer."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ic_tool.core import ranks
from ic_tool.core.choices import Solver, Task
from ic_tool.core.errors import InputError, listing
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.messages import Doubt, Message, doubt, note
from ic_tool.core.predictions import Labelling
from ic_tool.core.progress import Progress, silent
from ic_tool.fit.design_effect import design_effect
from ic_tool.fit.fit_data import TRAINING, VALIDATION, FitData
from ic_tool.fit.methods import AUTO, METHODS, MODES, TEMPERATURE, Method
from ic_tool.fit.options import FitOptions
from ic_tool.fit.refit import Origin, Refit
from ic_tool.fit.result import Candidate, Fit, HeldOut
from ic_tool.fit.scoring import WORTH_A_SECOND, Scorer
from ic_tool.fit.selection import Candidates, ModelSelection
from ic_tool.fit.sgd import run_sgd
from ic_tool.fit.solvers.parameterisations import Layer
from ic_tool.fit.steps import Steps
from ic_tool.fit.temperature import Obstacle, fit_scale
from ic_tool.fit.units import fit_times, head_times, targets_over
from ic_tool.tasks.definition import TaskDefinition
from ic_tool.tasks.loss import Loss
from ic_tool.tasks.table import TASKS, task_of
from ic_tool.tasks.targets import ignored_outputs

L2_UNUSED = "--l2 is for refits, so the temperature was fitted without it."


def needs_training_rows(options: FitOptions, scale_only: bool) -> bool:
    if scale_only or options.mode == AUTO:
        return not scale_only and not (options.keep_ranking and options.solver is Solver.EXACT)
    return options.mode in METHODS and METHODS[options.mode].on_training_rows


def check_options(task: Task, options: FitOptions, *, has_validation: bool, scale_only: bool = False) -> None:
    """Refuse what cannot be fitted, before the network runs."""
    mode, has_classes = _mode(options, scale_only), TASKS[task].has_classes
    method, suited = METHODS.get(mode), modes_for(has_classes)
    if scale_only and not has_classes:
        raise InputError(
            "This model's head can only take a temperature, and regression has none. "
            "End the model in a plain Linear layer, or name that layer with --head."
        )
    if options.brier and not has_classes:
        raise InputError(f"--loss brier: is for a classifier, and the task is {task}. Leave it out.")
    if mode not in suited:
        raise InputError(f"--mode {mode}: does not suit this task, which is {task}. Choose from: {listing(suited)}.")
    if mode == TEMPERATURE and not options.temperature:
        cause = "This model can only take a temperature" if scale_only else "--mode T fits only a temperature"
        raise InputError(f"{cause}, so --no-temperature leaves nothing to fit. Leave it out.")
    if options.solver is Solver.SGD and not scale_only and mode not in ("O", "A"):
        raise InputError(f"--solver sgd runs modes O and A only. Leave it out for --mode {mode}.")
    settled = options.l2 is not None or options.solver is Solver.SGD or (method and not method.penalised)
    if not has_validation and not (
        settled and method and method.on_training_rows and not (has_classes and options.temperature)
    ):
        fixed = "--mode O --l2 X --no-temperature" if has_classes else "--l2 X"
        raise InputError(
            "There are only training rows, so nothing can be selected: the model has seen them. Add held-out rows "
            f'("validation" or "test" in the spec), or fix the fit with {fixed}.'
        )


def modes_for(has_classes: bool) -> list[str]:
    return [
        each for each in MODES if (METHODS[each].suits(has_classes) if each in METHODS else has_classes or each == AUTO)
    ]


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
    task, mode = task_of(labelling), _mode(options, scale_only)
    method = METHODS.get(mode)
    if method and head.outputs > (method.most_outputs or math.inf):
        raise InputError(
            f"--mode {mode}: {head.outputs:,} outputs are past its limit of {method.most_outputs:,}. Use vector or O."
        )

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

    training = prepared(train if needs_training_rows(options, scale_only) else None, TRAINING)
    held_out = prepared(validation, VALIDATION)
    fitting, dependence = training or held_out, design_effect(held_out, head) if held_out else 1.0
    owners = validation.owners if validation else None
    keeps_overlap, images = (
        owners is not None and mode == AUTO and task.has_classes,
        None if owners is None else int(owners.max()) + 1,
    )
    scorer = Scorer(loss, head.outputs, options.temperature and task.has_classes, dependence, keeps_overlap, images)
    scorer = replace(
        scorer,
        task=labelling.task,
        brier=options.brier,
        minds_ece=mode == AUTO and task.has_classes and not options.brier,
    )
    if fitting is None:
        raise InputError("There are no rows to fit on. Check the data, and --limit.")
    if mode == TEMPERATURE:
        fit = _temperature(head, fitting, scorer)
    elif options.solver is Solver.SGD:
        fit = _by_sgd(mode, head, fitting, held_out, scorer, options, progress)
    elif method and (held_out is None or options.l2 is not None or not method.penalised):
        with progress("Fitting", None):
            fit = _as_asked(method, head, fitting, held_out, scorer, options.l2)
    else:
        assert held_out is not None
        candidates = (
            Candidates(True)
            if scale_only
            else _candidates(method, head, task, scorer, training is not None, options.keep_ranking)
        )
        with progress("Fitting", len(candidates) or None) as advance:
            fit = ModelSelection(head, training, held_out, scorer, candidates).run(advance)

    if options.batchnorm and held_out is not None:
        fit = replace(fit, held_out=_held_out(fit, head, held_out, scorer))
    messages = [*fit.messages, *_ignored_options(options, mode, scale_only)]
    if unlabelled and fit.mode not in ("none", TEMPERATURE):
        names = listing([f'"{labelling.names[each]}"' for each in unlabelled])
        messages.append(note(f"The label of class {names} is ignored, so the refit has learnt to predict it less."))
    protected = mode == TEMPERATURE or (options.l2 is None and options.solver is Solver.EXACT)
    for rows in (training, held_out if training is None or mode == AUTO else None):
        messages += _unseen_classes(labelling, head.scaled(1 / fit.temperature), rows, protected, fit.mode)
    fit = replace(fit if units is None else fit_times(fit, units), messages=tuple(messages))
    return ranks.agree(fit) if fitting.table.sharded else fit


def _held_out(fit: Fit, head: Head, rows: FitData, scorer: Scorer) -> HeldOut:
    loss = next((each.loss for each in fit.candidates if each.verdict == "chosen"), None)
    if loss is None:
        layer = Layer.of(fit.stages[-1].head if fit.stages else head)
        loss = scorer.score([(layer, rows.scored)], temperature=False).mean()
    return HeldOut(loss, max(2 * scorer.price(loss, rows.scored.rows), WORTH_A_SECOND * rows.loss.size(loss)))


def _mode(options: FitOptions, scale_only: bool) -> str:
    """With no selection, `auto` is the paper's main method."""
    selecting = options.is_automatic
    if scale_only and not (selecting and options.temperature):
        return TEMPERATURE
    if options.mode == AUTO and not selecting:
        return "vector" if options.keep_ranking and options.solver is Solver.EXACT else "O"
    return options.mode


def _ignored_options(options: FitOptions, mode: str, scale_only: bool) -> Iterator[Message]:
    if mode == TEMPERATURE and options.l2:
        yield note(L2_UNUSED)
    if scale_only and options.mode not in (AUTO, TEMPERATURE):
        yield note(f"--mode {options.mode} cannot be folded into this model exactly, so a temperature was fitted.")


def _loss_and_units(task: TaskDefinition, head: Head, rows: Features | None) -> tuple[Loss, Tensor | None]:
    if task.has_classes or rows is None:
        return task.loss, None
    parts = [(head.logits(chunk.features), chunk.targets) for chunk in rows]
    found = task.loss_to_fit(*map(torch.cat, zip(*parts, strict=True))) if parts else (task.loss, None)
    return ranks.agree(found, ranks.count() - 1) if rows.sharded else found  # the last rank always has rows


def _candidates(
    asked: Method | None, head: Head, task: TaskDefinition, scorer: Scorer, has_training: bool, keep_ranking: bool
) -> Candidates:
    if asked:
        return Candidates(False, [asked] * has_training, [asked] * (not has_training), asked_for=True)
    suited = [each for each in METHODS.values() if each.in_auto and each.suits(task.has_classes)]
    methods = [each for each in suited if not getattr(each.module, "repeats_another", lambda _: False)(head)]
    # Where the head is the identity, as for saved scores, the refits of its features repeat those of its logits.
    is_identity = head.outputs == head.width and torch.equal(head.weight, torch.eye(head.width).double())
    on_logits = [
        each for each in methods if not (((is_identity and task.has_classes) or keep_ranking) and each.on_training_rows)
    ]
    return Candidates(scorer.temperature, [each for each in methods if each.on_training_rows] * has_training, on_logits)


def _temperature(head: Head, rows: FitData, scorer: Scorer) -> Fit:
    scale = fit_scale(rows.loss, rows.table.through(head).held(2 * rows.memory))
    if scale.obstacle is Obstacle.CHANCE:
        raise InputError(scale.obstacle.value)
    if scale.obstacle is Obstacle.SEPARABLE:
        return replace(Steps(head).to_fit("No finite temperature is best."), messages=(scale.obstacle.message,))
    if scorer.brier:
        scale = scorer.scale_to_keep(
            replace(scorer.score([(Layer.of(head), rows.scored)], temperature=False), scale=scale)
        )
    what = "Brier score" if scorer.brier else "loss"
    return Steps(head, factor=scale.factor).to_fit(f"This temperature minimises the {what} on the {rows.name}.")


def _as_asked(
    method: Method, head: Head, rows: FitData, held_out: FitData | None, scorer: Scorer, penalty: float | None
) -> Fit:
    refit = Refit(
        method,
        Origin.of(head, rows, held_out, rescale=penalty is None and scorer.temperature),
        rows,
        held_out,
        scorer,
        penalty,
    )
    step = refit.scored() if scorer.temperature and rows.is_validation and rows.table.distinct_rows > 1 else None
    refitted = refit.finish(step)
    fit = Steps(head).then(refitted).to_fit(f"Fitted on the {rows.name} as asked, with nothing to select.")
    return _with_its_candidate(fit, rows, refitted.scale.obstacle)


def _by_sgd(
    mode: str,
    head: Head,
    rows: FitData,
    held_out: FitData | None,
    scorer: Scorer,
    options: FitOptions,
    progress: Progress,
) -> Fit:
    refitted, epochs = run_sgd(mode, head, rows, options, progress)
    notes = []
    if scorer.temperature and rows.is_validation:
        notes.append(
            note("No temperature was fitted, since SGD had used the validation rows. Training rows allow one.")
        )
    elif scorer.temperature and held_out is not None:
        refitted = replace(
            refitted, scale=scorer.scale_to_keep(scorer.score([(Layer.of(refitted.head), held_out.scored)]))
        )
    fit = Steps(head).then(refitted).to_fit(f"{options.epochs} epochs of SGD on the {rows.name}, as asked.")
    return _with_its_candidate(
        replace(fit, epochs=epochs, messages=(*fit.messages, *notes)), rows, refitted.scale.obstacle
    )


def _with_its_candidate(fit: Fit, rows: FitData, obstacle: Obstacle | None) -> Fit:
    said = [] if obstacle is None else [obstacle.message]
    candidate = Candidate(fit.chosen, rows.name, None, fit.penalty, "as asked")
    return replace(fit, candidates=(candidate,), messages=(*fit.messages, *said))


def _unseen_classes(
    labelling: Labelling, head: Head, rows: FitData | None, protected: bool, mode: str
) -> list[Message]:
    if rows is None or rows.unseen is None:
        return []
    fact = f"The {rows.name} {task_of(labelling).describe_missing(rows.missing, labelling.names)}"
    if protected and len(labelling.names) == head.outputs and not rows.lack_an_expected_class(head):
        return [note(f"{fact}. That is no surprise on {rows.table.rows:,} rows, and no refit pushes it down.")]
    if mode in ("none", TEMPERATURE) and rows.loss.ignores_shift and 2 * int(rows.unseen.sum()) < head.outputs:
        return [note(f"{fact}, so no class was refitted. Rows that cover it would allow that.")]
    effect = "a refit may lower its recall" if protected else "a refit learns never to predict it"
    return [doubt(Doubt.LABELS, f"{fact}, so it cannot be calibrated, and {effect}. Add rows that cover it.")]
