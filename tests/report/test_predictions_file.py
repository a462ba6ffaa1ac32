from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from ic_tool.core.choices import Task
from ic_tool.core.files import write_together
from ic_tool.core.predictions import Labelling
from ic_tool.data.open_dataset import open_dataset
from ic_tool.data.rows import Rows
from ic_tool.pipeline.measure import Entry, Measured
from ic_tool.report import predictions_file
from ic_tool.report.writers import predictions_output
from tests.command import save_rows
from tests.simulated import ROW_TASKS, calibrated, save_predictions


def columns(table, prefix):
    return np.stack([table[name].to_numpy() for name in table.column_names if name.startswith(prefix)], axis=1)


@pytest.mark.parametrize("task", ROW_TASKS)
@pytest.mark.parametrize(("name", "read"), [("p.csv", pyarrow.csv.read_csv), ("p.parquet", pyarrow.parquet.read_table)])
def test_each_rows_output_is_saved_in_order(ictool, monkeypatch, task, name, read):
    monkeypatch.setattr(predictions_file, "_BLOCK_CELLS", 256)
    rows = calibrated(task, 50, outputs=3)
    metrics = ictool("evaluate", "model.pt", *save_predictions(rows), "--predictions", name, "--json").metrics
    table = read(name)
    assert table["row"].to_pylist() == [f"rows.npz, row {row}" for row in range(50)]
    if task is Task.REGRESSION:
        assert columns(table, "predicted_") == pytest.approx(rows.outputs.numpy())
    else:
        expected = rows.outputs.softmax(dim=1) if task is Task.MULTICLASS else rows.outputs.sigmoid()
        assert columns(table, "probability_")[:, -expected.shape[1] :] == pytest.approx(expected.numpy())
    if task in (Task.MULTICLASS, Task.BINARY):
        assert np.mean(table["actual"].to_numpy() == table["predicted"].to_numpy()) == metrics["accuracy"]
        assert table["confidence"].to_numpy().mean() == pytest.approx(metrics["mean_confidence"])
    else:
        assert columns(table, "actual_") == pytest.approx(rows.targets.numpy())


def test_stages_are_left_out_and_twin_names_keep_their_columns():
    rows = calibrated(Task.MULTICLASS, 2, outputs=3)
    entries = [Entry(role, role, rows) for role in ("original", "stage", "final")]
    places = Rows.of(open_dataset(str(save_rows("rows.npz", [[0], [0]], [0, 0]))).sources["test"])
    measured = Measured(None, entries, Labelling(rows.task, ("crane", "-1", "crane")), places)
    write_together([predictions_output(measured, Path("p.csv"))])
    table = pyarrow.csv.read_csv("p.csv")
    assert table["role"].to_pylist() == ["original", "original", "final", "final"]
    assert table.column_names[-3:] == ["probability_crane_0", "probability_-1", "probability_crane_2"]
