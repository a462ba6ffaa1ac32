"""From a head and its inputs to a better head: the entry to this layer."""

import math
from dataclasses import replace

from ic_tool.core import ranks
from ic_tool.core.choices import Mode, Solver, Task
from ic_tool.core.errors import InputError, listing
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.messages import Message, note, warning
from ic_tool.core.predictions import Labelling
from ic_tool.core.progress import Progress, silent
from ic_tool.fit.fit_data import TRAINING, VALIDATION, FitData
from ic_tool.fit.losses import LogLoss, loss_for
from ic_tool.fit.options import FitOptions
from ic_tool.fit.refit import Refit
from ic_tool.fit.result import Candidate, Fit
from ic_tool.fit.scoring import Scorer
from ic_tool.fit.selection import Candidates, ModelSelection
from ic_tool.fit.solvers.curvature import LARGEST_FACTOR
from ic_tool.fit.solvers.parameterisations import Layer
from ic_tool.fit.solvers.sgd import run_sgd
from ic_tool.fit.steps import Steps
from ic_tool.fit.temperature import Obstacle, fit_scale

L2_UNUSED = "--l2 is for refits, so the temperature was fitted without it."
_ON_TRAINING_ROWS = (Mode.AUTO, Mode.OUTPUT, Mode.AFFINE, Mode.LINEAR)


def needs_training_rows(options: FitOptions, scale_only: bool) -> bool:
    return not scale_only and options.mode in _ON_TRAINING_ROWS


def check_options(task: Task, options: FitOptions, *, has_validation: bool, scale_only: bool = False) -> None:
    """Refuse what cannot be fitted. `calibrate_head` does this too; a caller can do it before the network runs."""
    _check_numbers(options)
    mode, regression = _mode(options, scale_only), task is Task.REGRESSION
    if regression and scale_only:
        raise InputError(
            "This model's head can only take a temperature, and regression has none. "
            "End the model in a plain Linear layer, or name that layer with --head."
        )
    if regression and mode in (Mode.TEMPERATURE, Mode.VECTOR, Mode.MATRIX):
        raise InputError(
            f"--mode {mode} rescales a classifier's logits, and this is regression. Use linear, O or auto."
        )
    if not regression and mode is Mode.LINEAR:
        raise InputError(f"--mode linear corrects a regression, and this task is {task}. Use vector, T, O or auto.")
    if mode is Mode.TEMPERATURE and not options.temperature:
        cause = "This model can only take a temperature" if scale_only else "--mode T fits only a temperature"
        raise InputError(f"{cause}, so --no-temperature leaves nothing to fit. Leave it out.")
    if options.solver is Solver.SGD and not scale_only and mode not in (Mode.OUTPUT, Mode.AFFINE):
        raise InputError(f"--solver sgd runs modes O and A only. Leave it out for --mode {mode}.")
    settled = options.l2 is not None or options.solver is Solver.SGD or mode is Mode.LINEAR
    if not has_validation and not (settled and mode in _ON_TRAINING_ROWS and (regression or not options.temperature)):
        fixed = "--l2 X" if regression else "--mode O --l2 X --no-temperature"
        raise InputError(
            "There are only training rows, so nothing can be chosen: the model has seen them. Add held-out rows "
            f'("validation" or "test" in the spec), or fix the fit with {fixed}.'
        )


def calibrate_head(
    labelling: Labelling,
    head: Head,
    train: Features | None,
    validation: Features | None,
    options: FitOptions,
    *,
    scale_only: bool = False,
    progress: Progress = silent,
) -> Fit:
    """Training rows fit and validation rows choose. With no training rows, or the same ones, they do both by folds.

    Under torchrun, every rank calls this if the training rows are sharded. Regression targets are in the model's units.
    """
    check_options(labelling.task, options, has_validation=validation is not None, scale_only=scale_only)
    loss, mode = loss_for(labelling.task), _mode(options, scale_only)
    if mode is Mode.MATRIX and head.outputs > LARGEST_FACTOR:
        raise InputError(
            f"--mode matrix: {head.outputs:,} outputs are past its limit of {LARGEST_FACTOR:,}. Use vector or O."
        )

    def prepared(features: Features | None, name: str) -> FitData | None:
        if features is None or features.rows == 0:
            return None
        return FitData.of(features, head, loss, name, seed=options.seed, memory=options.memory)

    apart = train is not validation and needs_training_rows(options, scale_only)
    training, held_out = prepared(train if apart else None, TRAINING), prepared(validation, VALIDATION)
    fitting, copies = training or held_out, held_out.table.copies_per_row if held_out else 1.0
    scorer = Scorer(loss, head.outputs, options.temperature and isinstance(loss, LogLoss), copies)
    if fitting is None:
        raise InputError("There are no rows to fit on. Check the data, and --limit.")
    if mode is Mode.TEMPERATURE:
        fit = _temperature(head, fitting)
    elif options.solver is Solver.SGD and not scale_only:
        fit = _by_sgd(mode, head, fitting, held_out, scorer, options, progress)
    elif held_out is None or options.l2 is not None or mode is Mode.LINEAR:
        with progress("Fitting", None):
            fit = _as_asked(mode, head, fitting, held_out, scorer, options.l2)
    else:
        candidates = _candidates(mode, head, scorer, training is not None, scale_only)
        with progress("Fitting", len(candidates) or None) as advance:
            fit = ModelSelection(head, training, held_out, scorer, candidates).run(advance)

    messages = [*fit.messages]
    if mode is Mode.TEMPERATURE and options.l2:
        messages.append(note(L2_UNUSED))
    if scale_only and options.mode not in (Mode.AUTO, Mode.TEMPERATURE):
        messages.append(
            warning(
                f"--mode {options.mode} cannot be folded into this model exactly, so a temperature was fitted. "
                "Pass --mode T to confirm that."
            )
        )
    protected = mode is Mode.TEMPERATURE or (options.l2 is None and options.solver is Solver.EXACT)
    for rows in (training, held_out if training is None or mode is Mode.AUTO else None):
        messages += _unseen_classes(labelling, head.scaled(1 / fit.temperature), rows, protected)
    fit = replace(fit, messages=tuple(messages))
    return ranks.agree(fit) if fitting.table.sharded else fit


def _check_numbers(options: FitOptions) -> None:
    if options.l2 is not None and not 0 <= options.l2 < math.inf:
        raise InputError(f"--l2 is {options.l2}. Give auto, or a finite number that is 0 or more.")
    counts = {"--epochs": options.epochs, "--lr": options.learning_rate, "--sgd-batch-size": options.sgd_batch_size}
    for flag, value in counts.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{flag} is {value}. Give a finite number above 0.")


def _mode(options: FitOptions, scale_only: bool) -> Mode:
    """A fixed penalty or SGD turns the choosing off, which leaves `auto` the paper's main method."""
    choosing = options.mode is Mode.AUTO and options.l2 is None and options.solver is Solver.EXACT
    if scale_only and not (choosing and options.temperature):
        return Mode.TEMPERATURE
    return Mode.OUTPUT if options.mode is Mode.AUTO and not choosing else options.mode


def _candidates(mode: Mode, head: Head, scorer: Scorer, has_training: bool, scale_only: bool) -> Candidates:
    if scale_only:
        return Candidates(temperature_alone=True)
    if mode is not Mode.AUTO:
        return Candidates(False, [mode] * has_training, [mode] * (not has_training), asked_for=True)
    # With one output IC-A is IC-O and a matrix is a vector; with more outputs than features a matrix is IC-O.
    on_features = [Mode.AFFINE, Mode.OUTPUT] if head.outputs > 1 else [Mode.OUTPUT]
    if not isinstance(scorer.loss, LogLoss):
        modes = [Mode.LINEAR, *on_features]
        return Candidates(False, modes * has_training, modes)
    on_logits = [Mode.VECTOR, Mode.MATRIX] if 1 < head.outputs <= head.width else [Mode.VECTOR]
    return Candidates(scorer.temperature, on_features * has_training, [*on_logits, *on_features])


def _temperature(head: Head, rows: FitData) -> Fit:
    assert isinstance(rows.loss, LogLoss)
    scale = fit_scale(rows.loss, rows.table.through(head).held(2 * rows.memory))
    if scale.obstacle is Obstacle.CHANCE:
        raise InputError(scale.obstacle.value)
    if scale.obstacle is Obstacle.SEPARABLE:
        return replace(Steps(head).to_fit("No finite temperature is best."), messages=(warning(scale.obstacle.value),))
    return Steps(head, factor=scale.factor).to_fit(f"This temperature minimises the loss on the {rows.name}.")


def _as_asked(
    mode: Mode, head: Head, rows: FitData, held_out: FitData | None, scorer: Scorer, penalty: float | None
) -> Fit:
    refit = Refit(mode, head, rows, held_out, scorer, penalty)
    step = refit.scored() if scorer.temperature and rows is held_out and rows.table.distinct_rows > 1 else None
    refitted = refit.finish(step)
    fit = Steps(head).then(refitted).to_fit(f"Fitted on the {rows.name} as asked, with nothing to choose.")
    return _with_its_candidate(fit, rows, refitted.scale.obstacle)


def _by_sgd(
    mode: Mode,
    head: Head,
    rows: FitData,
    held_out: FitData | None,
    scorer: Scorer,
    options: FitOptions,
    progress: Progress,
) -> Fit:
    refitted, epochs = run_sgd(mode, head, rows, options, progress)
    notes = []
    if scorer.temperature and held_out is rows:
        notes.append(
            note("No temperature was fitted, since SGD had used the validation rows. Training rows allow one.")
        )
    elif scorer.temperature and held_out is not None:
        refitted = replace(refitted, scale=scorer.score([(Layer.of(refitted.head), held_out.scored)]).scale)
    fit = Steps(head).then(refitted).to_fit(f"{options.epochs} epochs of SGD on the {rows.name}, as asked.")
    return _with_its_candidate(
        replace(fit, epochs=epochs, messages=(*fit.messages, *notes)), rows, refitted.scale.obstacle
    )


def _with_its_candidate(fit: Fit, rows: FitData, obstacle: Obstacle | None) -> Fit:
    warnings = [] if obstacle is None else [warning(obstacle.value)]
    candidate = Candidate(fit.chosen, rows.name, None, fit.penalty, "as asked")
    return replace(fit, candidates=(candidate,), messages=(*fit.messages, *warnings))


def _unseen_classes(labelling: Labelling, head: Head, rows: FitData | None, protected: bool) -> list[Message]:
    if rows is None or rows.unseen is None:
        return []
    missing = rows.missing.ravel() if labelling.task is Task.BINARY else rows.unseen
    names = listing([f'"{labelling.names[index]}"' for index in missing.nonzero()[:, 0].tolist()])
    fact = f"The {rows.name} have no row of class {names}"
    if labelling.task is Task.MULTILABEL:
        fact = f"In the {rows.name}, label {names} never varies"
    if protected and labelling.task is not Task.BINARY and not rows.lack_an_expected_class(head):
        return [note(f"{fact}. That is no surprise on {rows.table.rows:,} rows, and no refit pushes it down.")]
    effect = "a refit may lower its recall" if protected else "a refit learns never to predict it"
    return [warning(f"{fact}, so it cannot be calibrated, and {effect}. Add rows that cover it.")]
