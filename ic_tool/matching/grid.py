"""A decision for each pixel, voxel or step. Coarser outputs are enlarged to the labels, which are never resampled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from ic_tool.backends.batches import input_tensors
from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Predictions
from ic_tool.core.preprocessing import Inputs
from ic_tool.data.pixels import cropped_mask
from ic_tool.data.rows import Rows
from ic_tool.matching.labelled_row import LabelledRow
from ic_tool.matching.positions import PositionMatcher
from ic_tool.matching.worst_rows import pictures_of
from ic_tool.tasks.table import task_of

_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}
_POINTS_COMPARED = 20_000


@dataclass(frozen=True, eq=False)
class Grid(LabelledRow):
    inputs: Tensor  # the model's first
    is_resized: bool  # on its way into the model
    align_corners: bool

    def whole(self, values: Tensor) -> Tensor:
        if values.shape[1:] != (shape := self.labels.shape[1:]):
            self._check_resizing(values.shape[1:])
            mode = _MODES[len(shape)]
            values = F.interpolate(values[None].contiguous(), shape, mode=mode, align_corners=self.align_corners)[0]
        return values.flatten(1)

    def at(self, values: Tensor, points: Tensor) -> Tensor:
        """By indexing alone, since `grid_sample` lacks its border mode on some devices."""
        shape, values = self.labels.shape[1:], values.movedim(0, -1)
        places = torch.unravel_index(points, shape)
        if values.shape[:-1] == shape:
            return values[places]
        self._check_resizing(values.shape[:-1])
        sides = [self._neighbours(*each) for each in zip(places, shape, values.shape[:-1], strict=True)]
        corners = (zip(*each, strict=True) for each in product(*sides))
        parts = [
            values[at] * torch.stack(shares).prod(0).to(values.dtype).to(values.device)[:, None]
            for at, shares in corners
        ]
        return torch.stack(parts).sum(0)

    def pictures(self, outputs: Tensor) -> tuple[bytes, ...]:
        return pictures_of(self.inputs, self.labels, outputs.T) if self.labels.ndim > 2 else ()

    def _neighbours(self, places: Tensor, size: int, own: int) -> list[tuple[Tensor, Tensor]]:
        """Along one axis, the two outputs that each place lies between, and their shares."""
        exact = (
            places.double() * (own - 1) / max(size - 1, 1)
            if self.align_corners
            else (places.double() + 0.5) * own / size - 0.5
        )
        low = exact.clamp_(0, own - 1).long()
        return [(low, 1 - (exact - low)), ((low + 1).clamp(max=own - 1), exact - low)]

    def _check_resizing(self, own: torch.Size) -> None:
        """Outputs that are coarser than the input by a whole factor cover all of it. Others may be a part of it."""
        shape, given = self.labels.shape[1:], self.inputs.shape
        given = given[: len(own)] if given[: len(own)] == shape != given[-len(own) :] else given[-len(own) :]
        sizes = list(zip(given, own, strict=False))
        covers = all(abs(whole - part * (step := max(1, round(whole / part)))) < step for whole, part in sizes)
        covers = covers or all(part > 1 and (whole - 1) % (part - 1) == 0 for whole, part in sizes)
        if len(given) != len(own) or not covers or not (self.is_resized or given == shape):
            raise InputError(
                f"{self.place}: has labels of shape {tuple(shape)}, but for an input of {tuple(self.inputs.shape)} "
                f"the model gives {tuple(own)} positions. Give a label for each of those, with the axes in that order."
            )


@dataclass(frozen=True, eq=False)
class GridMatcher(PositionMatcher):
    align_corners: bool = False  # as `interpolate` takes it

    def row(self, inputs: Inputs, number: int, place: str, labels: Tensor | None) -> LabelledRow:
        images, first = self.capturer.preprocessing.images, input_tensors(inputs)[0][number]
        if labels is None:
            axes, is_last = self.labelling.position_axes, self.labelling.classes_last and not images
            labels = torch.zeros(1, *(first.shape[:axes] if is_last else first.shape[-axes:]), dtype=torch.int64)
        elif images:
            labels = cropped_mask(place, labels, images)
        return Grid(place, labels, self.is_softmax, first, bool(images and images.resize), self.align_corners)

    def enlargement(self, rows: Rows) -> list[tuple[int, int]] | None:
        """Along each axis of the first row, the numbers of outputs and of labels. None if those are the same."""
        row, logits = next(self._coarse(rows.take(torch.arange(1))))
        sizes = list(zip(logits.shape[1:], row.labels.shape[1:], strict=False))
        return sizes if any(part != whole for part, whole in sizes) else None

    def losses_both_ways(self, rows: Rows) -> Tensor:
        """(rows, 2): without and with `align_corners`, each at its best temperature."""
        task, losses = task_of(self.labelling), []
        for row, logits in self._coarse(rows):
            points = row.labelled.nonzero()[:: 1 + len(row.labelled) // _POINTS_COMPARED, 0]
            ways = (replace(row, align_corners=each).at(logits, points).cpu().double() for each in (False, True))
            made = partial(Predictions, self.labelling.task, targets=row.targets[points], loss=self.labelling.loss)
            losses += [[float(task.tempered_losses(made(each)).mean()) for each in ways]] if len(points) else []
        return torch.tensor(losses, dtype=torch.float64).view(-1, 2)

    def _coarse(self, rows: Rows) -> Iterator[tuple[Grid, Tensor]]:
        for batch in self.batches(rows, "", shared=False):
            for numbers, outputs in self.capturer.backend.at_positions(batch.inputs):
                yield from (
                    (cast(Grid, batch.rows[n]), each)
                    for n, each in zip(numbers.tolist(), outputs.logits(), strict=False)
                )
