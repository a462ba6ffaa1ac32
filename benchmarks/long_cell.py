"""Peak memory and time of `evaluate` on a table, with and without one long cell in an unused column."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROWS, LONGEST = 50_000, 20_000


def measure(path):
    command = [
        sys.executable,
        "-m",
        "ictool_cli",
        "evaluate",
        "--scores",
        "logits",
        "--features",
        "a,b",
        "--data",
        path,
    ]
    start, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{usage.ru_maxrss / 2**10:,.0f} MiB, {time.perf_counter() - start:.1f} s"  # Linux counts in KiB


if __name__ == "__main__":
    chance = np.random.default_rng(0)
    logits = chance.normal(size=(ROWS, 2))
    labels = (logits + chance.gumbel(size=logits.shape)).argmax(1)
    with tempfile.TemporaryDirectory() as folder:
        for length in (10, LONGEST):
            remarks = ["x" * length, *(f"remark {row}" for row in range(1, ROWS))]
            lines = (
                f"{a},{b},{label},{remark}\n" for (a, b), label, remark in zip(logits, labels, remarks, strict=True)
            )
            (path := Path(folder, "test.csv")).write_text("a,b,label,remark\n" + "".join(lines))
            print(f"- {ROWS:,} rows, longest cell {length:,}: {measure(path)}")
