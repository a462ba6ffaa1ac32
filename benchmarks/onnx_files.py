"""Every ONNX file of the differential test: from torch's two exporters, onnxruntime's converters and skl2onnx.

    python -m benchmarks.onnx_files [PATTERN]

Each must give onnxruntime's outputs before and after calibration, or be refused by an operator that it holds.
"""

import multiprocessing
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.torchvision_contract import ictool
from tests.onnx.differential import FILES, NotMadeError, check


def outcome_of(name: str, folder: str) -> str:
    home = Path.cwd()
    os.chdir(folder)
    try:
        return str(check(ictool, name))
    except NotMadeError as error:
        return f"not made: {error}"
    except AssertionError as error:
        return f"FAILED: {' '.join(str(error).split())}"
    finally:
        os.chdir(home)


def outcomes(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """In a process of their own, since onnxruntime crashes on a few of its converters' files."""
    new_worker = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    worker = new_worker()
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            try:
                yield name, worker.submit(outcome_of, name, folder).result()
            except BrokenProcessPool:
                worker, has_run = new_worker(), Path(folder, "rows.npz").exists()
                yield name, "FAILED: ictool crashed" if has_run else "not made: onnxruntime alone crashes on it"
    worker.shutdown()


def main() -> None:
    counts = Counter[str]()
    for name, outcome in outcomes(filter(re.compile(sys.argv[1] if sys.argv[1:] else "").search, FILES)):
        print(f"{name:70} {outcome}", file=sys.stderr, flush=True)
        counts[outcome.partition(":")[0]] += 1
    print(f"{counts.total()} files:", ", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    sys.exit("FAILED" in counts)


if __name__ == "__main__":
    main()
