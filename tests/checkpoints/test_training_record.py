from pathlib import Path

import pytest
import torch

from ic_tool.checkpoints.training_record import decode_record, encode_record
from ic_tool.core.calibration import TrainingRecord
from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import ImagePreprocessing

IMAGES = ImagePreprocessing((0.5,), (0.25,), resize=(8, 9), crop=7)
RECORD = TrainingRecord("bignet", {"width": 8}, Task.BINARY, ("cat", "dog"), IMAGES, torch.tensor([-5, 2**62]))
PATH = Path("model.pt")


def test_a_record_survives_safe_loading():
    torch.save(encode_record(RECORD), PATH)
    record = decode_record(torch.load(PATH, weights_only=True), PATH)
    assert vars(record) | {"validation_rows": record.validation_rows.tolist()} == vars(RECORD) | {
        "validation_rows": [-5, 2**62]
    }


def test_a_newer_record_asks_for_an_upgrade():
    with pytest.raises(InputError, match="newer ictool"):
        decode_record({"version": 3}, PATH)


@pytest.mark.parametrize("key", list(encode_record(RECORD)))
def test_a_missing_or_mistyped_entry_is_refused(key):
    stored = encode_record(RECORD)
    for damaged in ({**stored, key: object()}, {name: value for name, value in stored.items() if name != key}):
        with pytest.raises(InputError, match="damaged"):
            decode_record(damaged, PATH)
