"""Processor time and extra memory of building a report of three results.

python -m benchmarks.report_speed
"""

import time
import tracemalloc

import torch

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.pipeline.measure import Entry
from tests.simulated import build_report

SIZES = (
    (Task.MULTICLASS, 10_000, 10),
    (Task.MULTICLASS, 200_000, 10),
    (Task.MULTICLASS, 2_000_000, 10),
    (Task.MULTICLASS, 25_000, 1000),
    (Task.MULTILABEL, 25_000, 80),
    (Task.REGRESSION, 2_000_000, 1),
)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for task, rows, outputs in SIZES:
        logits = torch.randn(rows, outputs).mul_(3).double()
        targets = torch.randint(outputs, (rows,)) if task is Task.MULTICLASS else torch.rand_like(logits).round_()
        entries = [Entry(role, role, Predictions(task, logits, targets)) for role in ("original", "stage", "final")]
        tracemalloc.start()  # sees NumPy's arrays; torch holds only one small block at a time
        start = time.process_time()
        build_report("evaluate", entries, Labelling(task, tuple(map(str, range(outputs)))))
        seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{task} {rows:,} x {outputs:,}: {seconds:.2f} s, {peak / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
