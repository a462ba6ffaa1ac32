"""Every ONNX file of the differential test: from torch's two exporters, onnxruntime's converters and skl2onnx.

    python -m benchmarks.onnx_files [PATTERN]

Each must give onnxruntime's outputs before and after calibration, or be refused by an operator that it holds.
"""

import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.torchvision_contract import ictool
from tests.onnx.differential import FILES, NotMadeError, check


def outcome_of(name: str) -> str:
    home = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            return str(check(ictool, name))
        except NotMadeError as error:
            return f"not made: {error}"
        except AssertionError as error:
            return f"FAILED: {' '.join(str(error).split())}"
        finally:
            os.chdir(home)


def main() -> None:
    counts = Counter[str]()
    for name in filter(re.compile(sys.argv[1] if sys.argv[1:] else "").search, FILES):
        print(f"{name:70} {(outcome := outcome_of(name))}", flush=True)
        counts[outcome.partition(":")[0]] += 1
    print(f"{counts.total()} files:", ", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    sys.exit("FAILED" in counts)


if __name__ == "__main__":
    main()
