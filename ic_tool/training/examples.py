"""The rows that a run learns from and stops on, as batches in any order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import ImagePreprocessing, Preprocessing
from ic_tool.core.progress import Progress
from ic_tool.data.dataset import Dataset
from ic_tool.data.rows import Rows
from ic_tool.data.splits import among, divide, sample

MOST_BYTES_IN_MEMORY = 4 * 2**30
READING_BATCH = 1024
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
GREY_MEAN, GREY_STD = (0.5,), (0.5,)


@dataclass(frozen=True, eq=False)
class TrainingRows:
    train: Rows
    validation: Rows
    held_out_ids: Tensor  # of the validation rows, if they were taken from the training split


@dataclass(frozen=True, eq=False)
class Examples:
    rows: Rows
    preprocessing: Preprocessing
    targets: Tensor  # as Rows.targets gives them
    inputs: Tensor | None  # None if too large to keep, and so read again on each pass

    def __len__(self) -> int:
        return len(self.targets)

    def batches(self, order: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Inputs and targets of the rows at these positions."""
        parts = order.to(self.targets.device).split(size)
        if self.inputs is None:
            inputs = _read(self.rows.take(order), size, self.preprocessing)
        else:
            inputs = (self.inputs.index_select(0, part) for part in parts)
        return zip(inputs, (self.targets[part] for part in parts), strict=True)

    def kept_near(self, device: torch.device) -> "Examples":
        """On a GPU with room to spare, so that no step waits for a copy."""
        if device.type != "cuda" or self.inputs is None or 4 * self.inputs.nbytes > torch.cuda.mem_get_info(device)[0]:
            return self
        return replace(self, inputs=self.inputs.to(device), targets=self.targets.to(device))


def divide_rows(dataset: Dataset, *, share: float, seed: int, limit: int | None) -> TrainingRows:
    """Use the dataset's validation split, or else hold out a seeded share of its training split."""
    if Split.TRAIN not in dataset.given:
        raise InputError(f'{dataset.name}: has no training split. Give "data" a spec that names one under "train".')
    rows = sample(dataset.split(Split.TRAIN), limit, seed)
    if Split.VALIDATION in dataset.given:
        return TrainingRows(rows, sample(dataset.split(Split.VALIDATION), limit, seed), torch.empty(0).long())

    ids = rows.ids(labelled=True)
    if rows.group_ids is not None or rows.times is not None:
        train, validation, _ = divide(dataset.name, rows, seed, 1 - share)
        return TrainingRows(train, validation, validation.ids().unique())
    chosen = torch.randperm(len(ids), generator=torch.Generator().manual_seed(seed))[: max(1, round(share * len(ids)))]
    held_out = among(torch.arange(len(rows)) if rows.copies is None else rows.copies, chosen)  # copies go together
    if (~held_out).sum() < 2 or not held_out.any():
        raise InputError(
            f'{dataset.name}: too few distinct rows are left to train on. Lower "validation", or add rows.'
        )
    return TrainingRows(
        rows.take((~held_out).nonzero().flatten()),
        rows.take(held_out.nonzero().flatten()),
        rows.ids()[held_out].unique(),
    )


def image_preprocessing(dataset: Dataset, rows: Rows) -> ImagePreprocessing | None:
    """What the spec says, with the usual normalisation where it names none."""
    if dataset.kind != "images":
        return None
    shape, given = rows.image_shape(), dataset.images
    mean, std = (GREY_MEAN, GREY_STD) if shape is not None and shape[0] == 1 else (IMAGENET_MEAN, IMAGENET_STD)
    exif = given.exif or rows.sources[0].exif
    return ImagePreprocessing(
        given.mean or mean,
        given.std or std,
        given.resize,
        given.crop,
        given.interpolation or "bilinear",
        exif and str(exif),
    )


def first_inputs(rows: Rows, preprocessing: Preprocessing) -> Tensor:
    return next(_read(rows.take(torch.arange(min(2, len(rows)))), 2, preprocessing))


def read_examples(rows: Rows, preprocessing: Preprocessing, targets: Tensor, progress: Progress) -> Examples:
    row = first_inputs(rows, preprocessing)[0]
    if len(rows) * row.nbytes > MOST_BYTES_IN_MEMORY:
        return Examples(rows, preprocessing, targets, None)
    inputs = row.new_empty(len(rows), *row.shape)
    with progress("Reading", len(rows)) as advance:
        for room, batch in zip(inputs.split(READING_BATCH), _read(rows, READING_BATCH, preprocessing), strict=True):
            if batch.shape != room.shape:
                raise InputError(f'{rows.place(0)}: later rows have another shape. Set "images: crop" in the spec.')
            room.copy_(batch)
            advance(len(batch))
    return Examples(rows, preprocessing, targets, inputs)


def _read(rows: Rows, size: int, preprocessing: Preprocessing) -> Iterator[Tensor]:
    for batch in rows.batches(size, preprocessing):
        if not isinstance(batch, Tensor):
            raise InputError(f"{rows.place(0)}: has several inputs, and the trainer takes one tensor a row.")
        yield batch.float() if batch.is_floating_point() else batch
