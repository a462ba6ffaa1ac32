"""Each type that Arrow or JSON can give a column is read, or refused by its name."""

import json
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from pyarrow import parquet

from ic_tool.core.choices import Split
from ic_tool.data.open_dataset import open_dataset
from ic_tool.data.sources.array_files import as_array
from tests.command import save_identity
from tests.reference import figures, loss_and_accuracy

VALUES, LABELS = [1.5, 0.25, -2.0, 3.0], [0, 1, 1, 0]
RIGHT = figures(torch.tensor([VALUES, [0.0] * 4]).T, torch.tensor(LABELS))
TEXTS = [str(each) for each in VALUES]
NUMBERS = {
    "half": pa.array(np.array(VALUES, dtype=np.float16)),
    "decimal": pa.array([*map(Decimal, TEXTS)], pa.decimal128(9, 3)),
    "wide decimal": pa.array([*map(Decimal, TEXTS)], pa.decimal256(50, 3)),
    "large string": pa.array(TEXTS, pa.large_string()),
    "decimal commas": pa.array([each.replace(".", ",") for each in TEXTS], pa.large_string()),
    "string view": pa.array(TEXTS, pa.string_view()),
    "binary": pa.array(TEXTS, pa.binary()),
    "binary view": pa.array([each.encode() for each in TEXTS], pa.binary_view()),
    "dictionary": pa.array(TEXTS).dictionary_encode(),
    "dictionary of numbers": pa.array(VALUES).dictionary_encode(),
    "runs": pc.run_end_encode(pa.array(VALUES)),
}
OTHERS = {
    "duration": pa.array(LABELS, pa.duration("ms")),
    "timestamp": pa.array(LABELS, pa.timestamp("ms", "Europe/Oslo")),
    "date32": pa.array(LABELS, pa.date32()),
    "time64": pa.array(LABELS, pa.time64("us")),
    "month_day_nano_interval": pa.array([(1, 2, 3)] * 4, pa.month_day_nano_interval()),
    "list": pa.array([[each] for each in VALUES]),
    "list_view": pa.array([[each] for each in VALUES], pa.list_view(pa.float64())),
    "fixed_size_list": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((4, 2, 2))),
    "struct": pa.array([{"x": each} for each in VALUES]),
    "map": pa.array([[("x", 1)]] * 4, pa.map_(pa.string(), pa.int64())),
    "binary": pa.array([b"\xff\xd8"] * 4),
    "sparse_union": pa.UnionArray.from_sparse(pa.array([0] * 4, pa.int8()), [pa.array(VALUES)]),
}


def save(**columns):
    """As `datasets` saves a split, since Parquet holds fewer types."""
    table = pa.table({"a": VALUES, "b": [0.0] * 4, "label": LABELS} | columns)
    Path("set").mkdir(exist_ok=True)
    with pa.ipc.new_stream("set/rows.arrow", table.schema) as file:
        file.write_table(table)
    Path("set/state.json").write_text('{"_data_files": [{"filename": "rows.arrow"}]}')
    return "evaluate", save_identity("model.pt", 2), "--data", "set", "--json"


@pytest.mark.parametrize("kind", NUMBERS)
def test_numbers_are_read_in_any_layout(ictool, kind):
    assert loss_and_accuracy(ictool(*save(a=NUMBERS[kind]))) == RIGHT


@pytest.mark.parametrize("kind", OTHERS)
def test_a_feature_that_is_no_number_is_refused_by_its_type_until_it_is_left_out(ictool, kind):
    job = save(other=OTHERS[kind])

    assert f'column "other" holds {kind}' in ictool(*job).refusal
    assert loss_and_accuracy(ictool(*job, "--features", "a,b")) == RIGHT


@pytest.mark.parametrize("kind", [*NUMBERS, *OTHERS, "null"])
def test_no_type_in_any_role_is_an_internal_error(ictool, kind):
    job = *save(other={**NUMBERS, **OTHERS, "null": pa.nulls(4)}[kind]), "--features", "a,b"
    for flag in ("--target", "--group", "--time", "--sample-weight", "--by"):
        outcome = ictool(*job, flag, "other")
        assert outcome.status in (0, 2), (flag, outcome.stderr)


def test_a_decimal_is_a_number_whatever_mark_the_text_files_have(ictool):
    save(a=NUMBERS["decimal"])
    Path("spec.yaml").write_text('test: set\ntable: {decimal: ","}')
    assert loss_and_accuracy(ictool("evaluate", "model.pt", "--data", "spec.yaml", "--json")) == RIGHT


def test_an_unclear_mark_in_pandas_strings_is_refused(ictool):
    job = save(a=pa.array(["1,500", "0", "-2", "3"], pa.large_string()))
    assert "a decimal mark or a thousands mark" in ictool(*job).refusal


def test_uuids_are_groups(ictool):
    ids = pa.array([uuid.UUID(int=2**127 + each).bytes for each in (1, 1, 2, 3)], pa.binary(16))
    assert ictool(*save(id=ids), "--group", "id").json["groups"] == 3


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ('"a": {"x": 1}', '"{\'x\': 1}" in column "a" is an object'),
        ('"a": "\\ud83d"', "holds \\ud83d, which is half of a character"),
        ('"a": 1, "a": 2', 'has the key "a" twice'),
    ],
)
def test_json_that_is_no_cell_is_refused_by_its_line(ictool, cell, cause):
    lines = [json.dumps({"a": a, "b": 0, "label": y, "more": {"z": [1]}}) for a, y in zip(VALUES, LABELS, strict=True)]
    job = "evaluate", save_identity("model.pt", 2), "--data", "a.jsonl", "--features", "a,b", "--json"
    Path("a.jsonl").write_text("\n".join([*lines, f'{{{cell}, "b": 0, "label": 0}}']))

    assert "line 5: " in (refusal := ictool(*job).refusal)
    assert cause in refusal
    Path("a.jsonl").write_text("\n".join(lines))
    assert loss_and_accuracy(ictool(*job)) == RIGHT


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_one_long_cell_does_not_widen_the_others(ictool, name):
    notes = ["x" * 20_000, *(f"note {row % 500}" for row in range(4999))]
    table = pa.table({"a": VALUES * 1250, "b": [0] * 5000, "label": LABELS * 1250, "remark": notes})
    parquet.write_table(table, name) if name.endswith("parquet") else table.to_pandas().to_csv(name, index=False)

    outcome = ictool("evaluate", save_identity("model.pt", 2), "--data", name, "--features", "a,b", "--json")

    assert loss_and_accuracy(outcome) == RIGHT
    assert open_dataset(name).sources[Split.TEST].cells("remark").nbytes == as_array(notes).nbytes == 8 * 5000
