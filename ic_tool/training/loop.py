"""Epoch after epoch, until the last or until the validation loss stops falling."""

import math
from collections.abc import Iterator, Mapping

from ic_tool.core.progress import Progress
from ic_tool.tasks.table import task_of
from ic_tool.training.examples import Examples
from ic_tool.training.learner import Learner, NonFiniteLossError
from ic_tool.training.state import RunState


def run_epochs(
    learner: Learner, train: Examples, validation: Examples, state: RunState, progress: Progress
) -> Iterator[RunState]:
    """Go on from `state`, yielding the state after each epoch."""
    config = learner.config
    if state.epoch:
        learner.network.load_state_dict(state.weights)
        learner.optimizer.load_state_dict(state.optimizer)

    steps = learner.steps(train)
    with progress("Training", config.epochs * steps) as advance:
        advance(state.epoch * steps)
        while state.epoch < config.epochs and state.epoch - state.best_epoch < (config.patience or math.inf):
            epoch = state.epoch + 1
            seen = learner.train_epoch(train, epoch, advance)
            held_out = learner.predict(validation)
            if not held_out.outputs.isfinite().all():
                raise NonFiniteLossError(f"the network's outputs were not finite after epoch {epoch}")
            figures, weights = task_of(held_out).headline(held_out, 10), learner.weights()
            improved = config.keep == "last" or all(
                _loss(figures) < _loss(earlier) for earlier in state.validation_figures
            )
            state = RunState(
                state.fingerprint,
                weights,
                learner.optimizer.state_dict(),
                best_weights=weights if improved else state.best_weights,
                best_epoch=epoch if improved else state.best_epoch,
                train_figures=(*state.train_figures, task_of(seen).headline(seen, 10)),
                validation_figures=(*state.validation_figures, figures),
            )
            yield state


def _loss(figures: Mapping[str, float]) -> float:
    return figures["nll"] if "nll" in figures else figures["rmse"]
