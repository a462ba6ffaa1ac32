"""Every classifier, tagger and segmenter that transformers ships, shrunk, against the library's own loss.

    python -m benchmarks.libraries [WORD...]

Words choose the cases whose names hold one. Set HF_HUB_OFFLINE=1, or some architectures ask the hub for kernels.
Some tokenizers need packages from benchmarks/requirements.txt.
"""

import os
import sys
import tempfile
import warnings
from collections import Counter

import transformers

from benchmarks.commands import chdir
from benchmarks.torchvision_contract import ictool
from tests.libraries.differential import AGREES, MEASURED, REFUSED, UNBUILT, WRONG, cases, check

VERDICTS = (AGREES, MEASURED, REFUSED, UNBUILT, WRONG)


def main(words):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    counts = Counter()
    for case in cases():
        if not words or any(word in f"{case.task} {case}" for word in words):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                os.environ["ICTOOL_CACHE_DIR"] = f"{folder}/cache"
                verdict, reason = check(case, ictool)
            counts[case.task, verdict] += 1
            if verdict != AGREES:
                print(f"{verdict}: {case}: {' '.join(reason.split()):.400}", file=sys.stderr, flush=True)
    print(f"\n| transformers {transformers.__version__} | {' | '.join(VERDICTS)} |\n|---|{'--:|' * len(VERDICTS)}")
    for task in dict.fromkeys(task for task, _ in counts):
        print(f"| {task} | {' | '.join(str(counts[task, each]) for each in VERDICTS)} |")
    return any(verdict == WRONG for _, verdict in counts)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
