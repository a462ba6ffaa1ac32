"""Finding input columns that the model was trained on in another place, or in other units.

Training leaves a model suited to its own columns. So if it does clearly better with two of them swapped, or with one
rescaled or blanked, the data is at fault, however small the gain of a refit.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

import torch
from torch import Tensor

from ic_tool.backends.backend import InputMismatchError
from ic_tool.backends.batches import count_rows
from ic_tool.core import ranks
from ic_tool.core.head import Head
from ic_tool.core.predictions import Predictions
from ic_tool.core.preprocessing import Key, by_key
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.pipeline.checks.means import Mean, mean_of
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.table import task_of

_FEWEST_ROWS, _SEARCHED_ROWS, _MOST_ROWS = 50, 400, 4000
_FEW_COLUMNS, _MOST_COLUMNS = 24, 128
_MOST_WORK = 2**39  # multiplications: a few seconds on a CPU
_SUSPECTS = 4
_STANDARD_ERRORS = 3.5
_LIKELY, _HARM = 2.0, 0.02  # for a repair under which the new head is worse: standard errors, and a share of the loss
_LEAST_GAIN = {"swap": 0.02, "standardise": 0.03, "blank": 0.09}  # an overfitted model gains a little from any blank


@dataclass(frozen=True)
class _Repair:
    kind: Literal["swap", "standardise", "blank", "nudge"]
    key: Key
    columns: tuple[int, ...]

    def apply(self, values: Tensor) -> Tensor:
        values, columns = values.clone(), list(self.columns)
        chosen, spreads = values[:, columns], values.std(0)
        if self.kind == "swap":
            values[:, columns] = chosen.flip(1)
        elif self.kind == "blank":
            values[:, columns] = chosen.mean(0)
        elif self.kind == "nudge":
            values[:, columns] += spreads[columns].where(
                spreads[columns] > 0, spreads[spreads > 0].median().nan_to_num(1)
            )
        else:
            values[:, columns] = ((chosen - chosen.mean(0)) / spreads[columns]).nan_to_num(0, 0, 0)
        return values


def find_misfed_columns(predictor: Predictor, rows: Rows, seed: int, written: Head | None) -> str | None:
    """The fault and its remedy. Only flat rows of floats are checked. `written` is the new head, if any."""
    if rows.sources[0].kind != "tensors" or len(rows) < _FEWEST_ROWS:
        return None
    rows, preprocessing = sample(rows, _MOST_ROWS, seed), predictor.capturer.preprocessing
    first = by_key(next(rows.batches(1, preprocessing)))
    widths = {key: each.shape[1] for key, each in first.items() if each.ndim == 2 and each.is_floating_point()}
    weights = predictor.backend.facts.weights
    work = weights * _SEARCHED_ROWS * _FEW_COLUMNS // 2 * sum(widths.values())
    if not 0 < sum(widths.values()) <= _MOST_COLUMNS or not 0 < work <= _MOST_WORK or rows.sources[0].ragged:
        return None
    batches = [by_key(batch) for batch in rows.batches(len(rows), preprocessing)]
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
    inputs = {key: torch.cat([batch[key] for batch in batches])[order] for key in first}
    labelling, blank = predictor.labelling, torch.empty(len(rows), 0)
    truth = Predictions(
        labelling.task, blank, rows.targets(labelling), groups=rows.groups, weights=rows.weights, loss=labelling.loss
    )
    search = _Search(predictor, inputs, truth.take(order), widths, written)
    found = ranks.agree(search.constant_column() or search.best_repair())
    return found and _describe(*found, rows, len(widths) > 1)


@dataclass(frozen=True)
class _Search:
    predictor: Predictor
    inputs: dict[Key, Tensor]
    truth: Predictions  # its targets, groups and weights
    widths: dict[Key, int]
    written: Head | None

    def best_repair(self) -> tuple[float, _Repair] | None:
        """With the share of the loss that it removes."""
        blanks = [_Repair("blank", key, (column,)) for key, width in self.widths.items() for column in range(width)]
        suspects = self._ranked(blanks)[:_SUSPECTS]
        # Two columns that resemble each other are still of use when swapped, so neither is a suspect.
        swapped = blanks if len(blanks) <= _FEW_COLUMNS else suspects
        swaps = {
            _Repair("swap", each.key, tuple(sorted((*each.columns, other)))): None
            for each in swapped
            for other in range(self.widths[each.key])
            if other not in each.columns
        }
        before, found = self._losses(None, _MOST_ROWS), []
        for repair in (*self._ranked(swaps)[:3], *self._ranked(self._rescalings())[:2], *suspects):
            gain = mean_of(self.truth, before - self._losses(repair, _MOST_ROWS))
            share = gain.value / (self.truth.mean(before.numpy()) or math.inf)
            is_clear = share > _LEAST_GAIN[repair.kind] and gain.exceeds(0, _STANDARD_ERRORS)
            if is_clear or (self._is_odd_one_out(repair) and (share := self._likely_gain(repair, gain, share))):
                found.append((share, repair))
        return max(found, key=lambda each: each[0], default=None)

    def constant_column(self) -> tuple[float, _Repair] | None:
        """One that sways the model about as others do. A rare category, among other flags, is not meant."""
        is_constant = {key: (self.inputs[key] == self.inputs[key][0]).all(0) for key in self.widths}
        lone, varying = [], []
        for key, width in self.widths.items():
            is_flag = ((self.inputs[key] == 0) | (self.inputs[key] == 1)).all(0) & ~is_constant[key].all()
            for each in range(width):
                if not is_constant[key][each]:
                    varying.append(_Repair("nudge", key, (each,)))
                elif is_flag[max(0, each - 1) : each + 2].sum() < 2:
                    lone.append(_Repair("nudge", key, (each,)))
        if not lone or not varying:
            return None
        logits = self._logits(None, _SEARCHED_ROWS)
        sway = {each: float((self._logits(each, _SEARCHED_ROWS) - logits).abs().mean()) for each in (*lone, *varying)}
        most = max(lone, key=sway.__getitem__)
        return (0.0, most) if sway[most] > 0.4 * median(map(sway.__getitem__, varying)) else None

    def _rescalings(self) -> Iterator[_Repair]:
        """Of each column that is neither standardised nor a flag, and of all those together."""
        for key in self.widths:
            columns = _are_unstandardised(self.inputs[key]).nonzero().flatten().tolist()
            yield from (_Repair("standardise", key, (column,)) for column in columns)
            if len(columns) > 1:
                yield _Repair("standardise", key, tuple(columns))

    def _is_odd_one_out(self, repair: _Repair) -> bool:
        is_off = _are_unstandardised(self.inputs[repair.key])
        return repair.kind == "standardise" and int(is_off.sum()) == 1 < len(is_off) - 1

    def _likely_gain(self, repair: _Repair, gain: Mean, share: float) -> float:
        """Less evidence will do against such a column, if the new head depends on it. A shift hides in the offsets."""
        if (-gain).exceeds(0, _LIKELY) or not self._harms(repair):
            return 0.0
        if gain.exceeds(0, _LIKELY):
            return share
        before, after = (
            task_of(self.truth).tempered_losses(self._predictions(each, _MOST_ROWS)) for each in (None, repair)
        )
        gain, size = mean_of(self.truth, before - after), self.truth.mean(before.numpy())
        return gain.value / size * gain.exceeds(_LEAST_GAIN["standardise"] * size, _STANDARD_ERRORS)

    def _harms(self, repair: _Repair) -> bool:
        """Whether the new head is worse than the old, should that repair give the columns of production."""
        if self.written is None:
            return False
        task = task_of(self.truth)
        old, new = (self._predictions(repair, _MOST_ROWS, each) for each in (None, self.written))
        before, after = (each.mean(task.nll(each.outputs, each.targets).numpy()) for each in (old, new))
        return after > (1 + _HARM) * before

    def _ranked(self, repairs: Iterable[_Repair]) -> list[_Repair]:
        return sorted(repairs, key=lambda repair: float(self._losses(repair, _SEARCHED_ROWS).mean()))

    def _losses(self, repair: _Repair | None, rows: int) -> Tensor:
        return task_of(self.truth).rescaled_losses(self._predictions(repair, rows)).nan_to_num(torch.inf)

    def _predictions(self, repair: _Repair | None, rows: int, head: Head | None = None) -> Predictions:
        outputs = self.predictor.labelling.in_data_units(self._logits(repair, rows, head))
        return replace(self.truth.take(slice(rows)), outputs=outputs)

    def _logits(self, repair: _Repair | None, rows: int, head: Head | None = None) -> Tensor:
        inputs, backend = {key: each[:rows] for key, each in self.inputs.items()}, self.predictor.backend
        if repair:
            inputs[repair.key] = repair.apply(inputs[repair.key])
        try:
            return (head or backend.head).logits(backend.features(inputs))
        except InputMismatchError:  # a column of ids, say, takes no other's values
            return torch.full((count_rows(inputs), backend.head.outputs), torch.nan, dtype=torch.float64)


def _are_unstandardised(values: Tensor) -> Tensor:
    """A mask of the columns that are neither standardised nor a flag."""
    is_off = (values.mean(0).abs() > 0.5) | (values.std(0).log().abs() > 0.4)
    return is_off & ((values != 0) & (values != 1)).any(0)


def _describe(share: float, repair: _Repair, rows: Rows, name_argument: bool) -> str:
    names = rows.sources[0].input_names(repair.key)
    columns = [f'"{names[each]}"' if names else f"column {each}" for each in repair.columns]
    place = f" of {repair.key}" if name_argument and isinstance(repair.key, str) else ""
    if repair.kind == "nudge":
        return (
            f"{columns[0]}{place} has one value in every row, yet the model depends on it. If it varies in production, "
            "a refit learns to do without it: fill in its real values."
        )
    change, remedy = {
        "swap": (f"{' and '.join(columns)}{place} swapped", "Give the columns in the order of training"),
        "standardise": (
            f"{columns[0] if len(columns) == 1 else 'the columns'}{place} standardised",
            "Give the columns in the units of training, and standardise them as it did",
        ),
        "blank": (
            f"{columns[0]}{place} set to its mean",
            "Check that column's place, units and coding against training",
        ),
    }[repair.kind]
    return f"its loss is {share:.1%} lower with {change}, and a refit would hide such a fault. {remedy}."
