"""A TrainingRecord as plain values and tensors, which `weights_only=True` can load."""

from pathlib import Path

import torch

from ic_tool.core.calibration import TrainingRecord
from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError, first_line
from ic_tool.core.preprocessing import ImagePreprocessing

RECORD_KEY = "ictool_training"
VERSION = 2


def encode_record(record: TrainingRecord) -> dict[str, object]:
    return {
        "version": VERSION,
        "architecture": record.architecture,
        "architecture_arguments": dict(record.architecture_arguments),
        "task": record.task.value,
        "classes": record.classes,
        "images": None if record.images is None else record.images.as_stored(),
        "validation_rows": record.validation_rows.clone(),
    }


def decode_record(stored: object, path: Path) -> TrainingRecord:
    try:
        if not isinstance(stored, dict):
            raise TypeError("it is not a dictionary")
        if stored["version"] > VERSION:
            raise InputError(f"{path}: was trained by a newer ictool (record version {stored['version']}). Upgrade.")
        if not isinstance(stored["architecture"], str) or stored["validation_rows"].dtype != torch.int64:
            raise TypeError("an entry has the wrong type")
        return TrainingRecord(
            architecture=stored["architecture"],
            architecture_arguments=dict(stored["architecture_arguments"]),
            task=Task(stored["task"]),
            classes=None if stored["classes"] is None else tuple(map(str, stored["classes"])),
            images=None if stored["images"] is None else ImagePreprocessing.from_stored(stored["images"]),
            validation_rows=stored["validation_rows"].flatten().clone(),
            labelled_ids=stored["version"] < 2,
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f'{path}: its "{RECORD_KEY}" entry is damaged ({first_line(error)}). Remove that entry, or train again.'
        ) from error
