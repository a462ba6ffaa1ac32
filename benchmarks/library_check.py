"""What the comparison with a model's library costs: `python -m benchmarks.library_check`.

Each `evaluate` is a whole process with no cache, and times the comparison inside itself. That is steadier than the
difference between two runs. Needs the hub, and text/, cifar10/ and resnet20-12fca82f.th under ICTOOL_DATA_ROOT.
"""

import json
import os
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.commands import timed

RUNS = 3
MOST = 0.03
# With the tags that are read from each image file, which the CIFAR ResNet pays for too.
TIMED = {
    "ic_tool.commands.library_check": ("_batches_agree", "_unlike_texts"),
    "ic_tool.commands.preprocess": ("repeats_processor", "repeats_colours"),
    "ic_tool.data.image_tags": ("is_plain_png",),
    "ic_tool.data.sources.image_files:ImageFiles": ("_read_tags",),
}


def evaluate_timing_the_comparison(arguments):
    from pkgutil import resolve_name

    from ictool_cli.main import run_command

    spent = []

    def timing(function):
        def call(*given):
            start = time.perf_counter()
            try:
                return function(*given)
            finally:
                spent.append(time.perf_counter() - start)

        return call

    for place, names in TIMED.items():
        for name in names:
            setattr(owner := resolve_name(place), name, timing(getattr(owner, name)))
    status = run_command(["evaluate", *arguments, "--json", "-q", "--device", "cpu", "--no-cache"])
    print(json.dumps(sum(spent)))
    return status


def main():
    root = Path(os.environ["ICTOOL_DATA_ROOT"])
    jobs = {
        "DistilBERT, SST-2": (
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            "--data",
            root / "text/sst2-validation.tsv",
        ),
        "ResNet-20, CIFAR-10": (
            root / "resnet20-12fca82f.th",
            "--data",
            root / "cifar10/test",
            "--normalize",
            "imagenet",
        ),
    }
    print("| Job | `evaluate` | Comparison | Share |\n|---|--:|--:|--:|")
    shares = []
    for name, arguments in jobs.items():
        runs = [timed(sys.executable, "-m", "benchmarks.library_check", *arguments) for _ in range(RUNS)]
        whole, part = median(each.seconds for each in runs), median(float(each.output.split()[-1]) for each in runs)
        shares.append(part / whole)
        print(f"| {name} | {whole:.1f} s | {part:.2f} s | {part / whole:.1%} |", flush=True)
    return max(shares) >= MOST


if __name__ == "__main__":
    sys.exit(evaluate_timing_the_comparison(sys.argv[1:]) if sys.argv[1:] else main())
