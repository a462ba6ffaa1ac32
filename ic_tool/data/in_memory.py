"""Rows that a Python program hands over: a Dataset, a DataLoader, arrays, or a dict of those by split."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from torch import Tensor

from ic_tool.core.choices import Split
from ic_tool.core.deployment import Deployment
from ic_tool.core.errors import InputError, suggestion
from ic_tool.core.messages import Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.progress import Progress
from ic_tool.data.boxes.user_boxes import UserBoxes
from ic_tool.data.dataset import Dataset
from ic_tool.data.source import LABEL_NAMES, Source
from ic_tool.data.sources.array_files import as_array
from ic_tool.data.sources.arrays import ArraySource
from ic_tool.data.sources.class_folders import SPLIT_NAMES
from ic_tool.data.sources.user_dataset import UserDataset

_UNLABELED_NAME = 'data["unlabeled"]'


def dataset_in_memory(
    data: object, model: ModelFacts, progress: Progress, messages: Messages, deployment: Deployment
) -> Dataset:
    def source(name: str, rows: object) -> Source:
        if model.finds_boxes:
            return UserBoxes(name, lambda: rows, messages)
        if hasattr(rows, "iloc"):
            raise InputError(f"{name}: is a pandas table. Save it with `to_parquet`, and give that file's path.")
        if name == _UNLABELED_NAME and isinstance(rows, Tensor | np.ndarray):
            rows = {"x": rows}
        if isinstance(rows, tuple | list) and len(rows) == 2 and not any(isinstance(each, tuple) for each in rows):
            rows = {**rows[0], "y": rows[1]} if isinstance(rows[0], Mapping) else {"x": rows[0], "y": rows[1]}
        if not isinstance(rows, Mapping):
            return UserDataset(name, model.signature, messages, progress, lambda: rows)
        arrays = {str(key): partial(as_array, values) for key, values in rows.items()}
        return ArraySource(name, lambda: arrays, model.signature)

    if not isinstance(data, Mapping) or any(name in data for name in LABEL_NAMES):
        return Dataset(
            "data", {Split.TEST: source("data", data)}, messages, deployment=deployment, names_its_split=False
        )
    splits = {SPLIT_NAMES.get(str(key).lower()): key for key in data if key != "unlabeled"}
    if None in splits or len(splits) != len(data.keys() - {"unlabeled"}) or not splits:
        key = str(splits.get(None, ""))
        raise InputError(
            f'data: needs one key for each split, or arrays with the labels as "y". {suggestion(key, Split)}'
        )
    sources = {split: source(f'data["{key}"]', data[key]) for split, key in splits.items() if split}
    unlabeled = source(_UNLABELED_NAME, data["unlabeled"]) if "unlabeled" in data else None
    return Dataset("data", sources, messages, deployment=deployment, unlabeled=unlabeled)


def as_inputs(data: object) -> Mapping[str, object]:
    """Rows with no labels, as one split."""
    return {"test": {"x": data} if isinstance(data, Tensor | np.ndarray) else data}
