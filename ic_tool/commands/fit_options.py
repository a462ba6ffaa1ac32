"""From the settings to what is asked of a fit, and the combinations that cannot be fitted."""

import math

from ic_tool.commands.resources import memory_share
from ic_tool.commands.run import Run
from ic_tool.commands.settings import Settings
from ic_tool.core.choices import EnsembleLoss, Solver
from ic_tool.core.deployment import CLASSIFIER_LOSSES, parse_loss
from ic_tool.core.errors import InputError, listing
from ic_tool.fit.methods import AUTO, METHODS, TEMPERATURE, modes_for
from ic_tool.fit.options import FitOptions
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.table import task_of


def fit_options(run: Run) -> FitOptions:
    settings = run.settings
    return FitOptions(
        mode=settings.mode,
        l2=settings.parsed("l2"),
        temperature=not settings.no_temperature,
        solver=Solver(settings.solver),
        epochs=settings.epochs,
        learning_rate=settings.lr,
        sgd_batch_size=settings.sgd_batch_size,
        use_training_rows=settings.use_training_rows,
        keep_ranking=run.dataset.deployment.threshold is not None,
        brier=_is_by_brier(settings),
        batchnorm=settings.batchnorm,
        seed=settings.seed,
        memory=memory_share(settings),
    )


def check_request(settings: Settings, models: int) -> None:
    """Before a model is loaded."""
    if settings.scores and (settings.ensemble or models > 1):
        raise InputError("--scores: calibrates one set of scores. Drop --ensemble, and give one map at most.")
    if models > 1 and not settings.ensemble:
        raise InputError(
            f"{models} models were given. Pass --ensemble to calibrate their mixture, or give one at a time."
        )
    if settings.ensemble and models < 2:
        raise InputError("--ensemble: needs two models or more. Name every member.")
    only_temperature = settings.mode in ("auto", "T") and not settings.no_temperature
    if settings.ensemble and (not only_temperature or settings.solver is Solver.SGD):
        raise InputError("--ensemble: fits one shared temperature. Drop --mode, --solver and --no-temperature.")
    if _is_by_brier(settings) and settings.no_temperature:
        raise InputError("--loss brier: is what the temperature minimises. Drop it, or --no-temperature.")
    if settings.batchnorm and settings.scores:
        raise InputError("--batchnorm: needs a model to run, and --scores gives only its outputs. Drop one of them.")
    if settings.batchnorm and settings.ensemble:
        raise InputError("--batchnorm: is for one model. Calibrate each member with it, and then their ensemble.")
    if settings.curves and settings.solver is not Solver.SGD:
        raise InputError("--curves: draws each epoch of --solver sgd. Add that flag.")


def check_options(run: Run, predictor: Predictor, *, has_validation: bool) -> None:
    """Before it runs on the rows."""
    options, settings, task = fit_options(run), run.settings, predictor.labelling.task
    has_classes, scale_only = task_of(predictor.labelling).has_classes, predictor.backend.limit is not None
    mode = TEMPERATURE if settings.ensemble else options.mode_for(scale_only=scale_only)
    method, suited = METHODS.get(mode), modes_for(has_classes)
    if settings.ensemble and not has_classes:
        raise InputError("--ensemble: fits a temperature, which regression has none of. Calibrate each member alone.")
    if settings.ensemble and not has_validation:
        raise InputError(f'{run.dataset.name}: a temperature needs held-out rows. Add "validation" or "test".')
    if method and (outputs := predictor.backend.head.outputs) > (method.most_outputs or math.inf):
        raise InputError(
            f"--mode {mode}: {outputs:,} outputs are past its limit of {method.most_outputs:,}. Use vector or O."
        )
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
    _note_unused(run, predictor, options, mode)


def _note_unused(run: Run, predictor: Predictor, options: FitOptions, mode: str) -> None:
    settings, scale_only = run.settings, predictor.backend.limit is not None
    if options.solver is not Solver.SGD and (
        settings.lr or settings.sgd_batch_size or settings.epochs != Settings.epochs
    ):
        run.messages.note("--epochs, --lr and --sgd-batch-size were ignored. Add --solver sgd, or leave them out.")
    if mode == TEMPERATURE and options.l2:
        run.messages.note("--l2 is for refits, so the temperature was fitted without it.")
    if scale_only and not settings.ensemble:
        run.messages.note(f"{predictor.name}: can only be scaled, since {predictor.backend.limit}.")
    if scale_only and options.mode not in (AUTO, TEMPERATURE):
        run.messages.note(
            f"--mode {options.mode} cannot be folded into this model exactly, so a temperature was fitted."
        )


def _is_by_brier(settings: Settings) -> bool:
    name = parse_loss(settings.loss).name if settings.loss else None
    return (name if name in CLASSIFIER_LOSSES else settings.ensemble_loss) == EnsembleLoss.BRIER
