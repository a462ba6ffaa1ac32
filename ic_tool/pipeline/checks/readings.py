"""Whether a guessed preprocessing matters: the other readings that fit the rows about as well are tried too."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial

from torch import Tensor

from ic_tool.core import ranks
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.image_notation import pinning_flags
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Predictions, Units
from ic_tool.core.preprocessing import ImagePreprocessing
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.pipeline.checks.means import Mean, mean_of
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.table import task_of

_ROUNDS = (48, 200, 1000)  # rows: most readings are settled on few
_CLEARLY = 2.5  # standard errors
# Shares of the loss.
_FITS_WORSE, _FITS_BETTER = 0.05, 0.1
_HARM, _OTHER_FIGURE = 0.01, 0.1


@dataclass(frozen=True)
class Written:
    """The model that is to take the original's place."""

    predictor: Predictor
    head: Head | None


def check_readings(context: Context, given: Predictor, rows: Rows, written: Written | None) -> None:
    """Without a `written` model, it is the figures that must not depend on the guess."""
    preprocessing = given.capturer.preprocessing
    if preprocessing.images is None or not preprocessing.other_readings:
        return
    trial = _Trial(given, rows, written, context.seed)
    with context.progress("Trying other preprocessing", len(preprocessing.other_readings)) as advance:
        for other in preprocessing.other_readings:
            advance(1)
            with suppress(InputError):  # the model or the images do not take that size
                if sign := ranks.agree(next(trial.signs(other), None)):
                    context.messages.doubt(
                        Doubt.PREPROCESSING,
                        f"{given.name}: its preprocessing is a guess (`{pinning_flags(preprocessing.images)}`), and "
                        f"`{pinning_flags(other)}` {sign}. Pass the flags that give production's.",
                    )
                    return
    what = "the result is no worse than the original" if written else "the loss is about the same"
    context.messages.note(f"{given.name}: under the other readings that fit these rows, {what}.")


class _Trial:
    def __init__(self, given: Predictor, rows: Rows, written: Written | None, seed: int) -> None:
        self._given, self._written = given, written
        self._samples = [sample(rows, count, seed) for count in dict.fromkeys(min(each, len(rows)) for each in _ROUNDS)]
        self._guessed = cache(partial(_Run, given))

    def signs(self, other: ImagePreprocessing) -> Iterator[str]:
        for rows in self._samples:
            guess, run, is_last = self._guessed(rows), _Run(self._given.reading(other), rows), rows is self._samples[-1]
            size = float(guess.fit.mean())
            behind = mean_of(Units.of(len(rows), rows.groups, rows.weights), run.fit - guess.fit)
            if ranks.agree(behind.exceeds(_FITS_WORSE * size, _CLEARLY)):
                return
            if is_last and (-behind).exceeds(_FITS_BETTER * size, _CLEARLY):
                yield f"fits these rows better, with a loss of {size + behind.value:.3g} against {size:.3g}"
            old, as_well = run.loss().value, "fits these rows about as well. Under that,"
            if self._written:
                harm = self._harm(self._written, run, other)
                if is_last and harm.value > _HARM * old:
                    yield f"{as_well} the result is worse than the original: {old + harm.value:.3g} against {old:.3g}"
                if ranks.agree((-harm).exceeds(0, _CLEARLY) and rows is not self._samples[0]):
                    return
            elif is_last and abs(old - guess.loss().value) > _OTHER_FIGURE * guess.loss().value:
                yield f"{as_well} the loss is {old:.3g} in place of {guess.loss().value:.3g}"

    def _harm(self, written: Written, run: "_Run", other: ImagePreprocessing) -> Mean:
        if written.predictor.backend is not self._given.backend:  # so its features differ too
            new, old = _Run(written.predictor.reading(other), run.rows).loss(written.head), run.loss()
            return Mean(new.value - old.value, math.hypot(new.error, old.error))
        (rows, before), (_, after) = run.losses(), run.losses(written.head)
        return mean_of(rows, after - before)


@dataclass(frozen=True, eq=False)
class _Run:
    predictor: Predictor
    rows: Rows

    @cached_property
    def fit(self) -> Tensor:
        return self.predictor.row_losses(self.rows, "Trying a preprocessing")

    def losses(self, head: Head | None = None) -> tuple[Predictions, Tensor]:
        predictions = self.predictor.predict(self.rows, "Trying a preprocessing", head)
        return predictions, task_of(predictions).nll(predictions.outputs, predictions.targets)

    def loss(self, head: Head | None = None) -> Mean:
        return mean_of(*self.losses(head))
