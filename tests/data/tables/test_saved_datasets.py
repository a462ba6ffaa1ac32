"""Folders from `datasets`: which splits count, and which rows."""

import json
from pathlib import Path

import pyarrow as pa
import pytest
import torch

from tests.command import save_identity
from tests.reference import draw_labels, figures, loss_and_accuracy, noted

datasets = pytest.importorskip("datasets")

EVALUATE = "evaluate", "model.pt", "--json", "--data"


def save(*names, folder="set"):
    """The figures of each split. As in GLUE, a test set's labels are all -1."""
    splits, expected = {}, {}
    for name in names:
        y = draw_labels(logits := 2 * torch.randn(40, 2))
        labels = [-1] * 40 if name.startswith("test") else y.tolist()
        rows = datasets.Dataset.from_dict({"a": logits[:, 0].tolist(), "b": logits[:, 1].tolist(), "label": labels})
        splits[name], expected[name] = rows.cast_column("label", datasets.ClassLabel(names=["no", "yes"])), (logits, y)
    datasets.DatasetDict(splits).save_to_disk(folder)
    save_identity("model.pt", 2)
    return expected


def test_a_test_set_with_no_labels_is_left_out(ictool):
    rows = save("train", "validation", "test")

    outcome = ictool(*EVALUATE, "set")

    assert loss_and_accuracy(outcome) == figures(*rows["validation"])
    assert "left out test, in which no row has a label" in noted(outcome)
    assert ictool("calibrate", "model.pt", "--data", "set", "--json").json["rows"] == 20


def test_named_alone_it_is_refused_until_another_split_is_given(ictool):
    rows = save("validation", "test")

    assert "give another split, such as the validation set" in ictool(*EVALUATE, "set/test").refusal
    assert loss_and_accuracy(ictool(*EVALUATE, "set/validation")) == figures(*rows["validation"])


def test_mnli_reports_on_its_matched_rows_unless_a_spec_says_otherwise(ictool):
    rows = save("train", "validation_matched", "validation_mismatched", "test_matched", "test_mismatched")
    Path("spec.yaml").write_text("dataset: set\ntest: set/validation_mismatched")

    plain, stated = ictool(*EVALUATE, "set"), ictool(*EVALUATE, "spec.yaml")

    assert loss_and_accuracy(plain) == figures(*rows["validation_matched"])
    assert "not used: validation_mismatched" in noted(plain)
    assert loss_and_accuracy(stated) == figures(*rows["validation_mismatched"])
    assert "not used: validation_mismatched" not in noted(stated)


@pytest.mark.parametrize(
    ("names", "cause"),
    [(("dev_r1", "dev_r2"), "dev_r1, dev_r2 could each be the validation set"), (("a", "b"), "has the splits a, b")],
)
def test_splits_whose_part_is_unclear_are_refused_until_one_is_named(ictool, names, cause):
    rows = save(*names)
    Path("spec.yaml").write_text(f"dataset: set\nvalidation: set/{names[1]}")

    assert cause in ictool(*EVALUATE, "set").refusal
    assert loss_and_accuracy(ictool(*EVALUATE, "spec.yaml")) == figures(*rows[names[1]])


def test_a_split_that_an_earlier_save_left_is_not_read(ictool):
    save("validation")
    rows = save("dev")

    assert list(datasets.load_from_disk("set")) == ["dev"]
    assert loss_and_accuracy(ictool(*EVALUATE, "set")) == figures(*rows["dev"])


def test_a_selection_gives_its_rows_from_shards_or_from_an_indices_mapping(ictool):
    (logits, y), chosen = save("dev")["dev"], [31, 2, 17, 5, 8, 39]
    datasets.load_from_disk("set/dev").select(chosen).save_to_disk("shards", num_shards=3)
    indices = pa.table({"indices": pa.array(chosen, pa.uint64())})
    with pa.ipc.new_stream("set/dev/indices.arrow", indices.schema) as file:
        file.write_table(indices)
    state = Path("set/dev/state.json")
    state.write_text(
        json.dumps(json.loads(state.read_text()) | {"_indices_data_files": [{"filename": "indices.arrow"}]})
    )

    for folder in ("shards", "set/dev"):
        assert loss_and_accuracy(ictool(*EVALUATE, folder)) == figures(logits[chosen], y[chosen])


def test_names_are_those_that_load_from_disk_gives(ictool):
    logits, y = save("dev")["dev"]
    info = Path("set/dev/dataset_info.json")
    content = json.loads(info.read_text())
    content["features"]["label"]["names"] = ["yes", "no"]
    info.write_text(json.dumps(content))

    assert datasets.load_from_disk("set/dev").features["label"].names == ["yes", "no"]
    assert loss_and_accuracy(ictool(*EVALUATE, "set", "--classes", "no,yes")) == figures(logits, 1 - y)


def test_a_folder_of_parquet_files_is_refused_until_they_are_joined(ictool):
    pd, rows = pytest.importorskip("pandas"), save("dev")
    Path("parts").mkdir()
    for part in range(2):
        datasets.load_from_disk("set/dev").shard(2, part).to_parquet(f"parts/part-{part}.parquet")

    assert "is a folder of Parquet files" in ictool(*EVALUATE, "parts").refusal
    pd.read_parquet(sorted(map(str, Path("parts").iterdir()))).to_parquet("whole.parquet")
    assert loss_and_accuracy(ictool(*EVALUATE, "whole.parquet")) == figures(*rows["dev"])
