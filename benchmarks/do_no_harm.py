"""How often `auto` makes an already calibrated model worse.

    python -m benchmarks.do_no_harm [TRIALS [FIRST_SEED]]

Labels are drawn from the model's own probabilities, so no head is better, and the true loss is known.
"""

import math
import random
import sys
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from ic_tool.core.choices import Task
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.predictions import Labelling
from ic_tool.fit.calibrate_head import calibrate_head
from ic_tool.fit.options import FitOptions

HARM = 0.02
_TEST_ROWS = 5000


@dataclass(frozen=True)
class Trial:
    rows: int
    classes: int
    chosen: str
    harm: float  # the rise in true loss, as a share of it


def trial(seed: int, most_rows: int = 5000, most_classes: int = 100) -> Trial:
    """Sizes are log-uniform, and accuracy runs from about 30 % to 97 %. Odd seeds get training rows too."""
    chance, generator = random.Random(seed), torch.Generator().manual_seed(seed)

    def between(low: float, high: float) -> float:
        return math.exp(chance.uniform(math.log(low), math.log(high)))

    rows, classes, width = round(between(100, most_rows)), round(between(2, most_classes)), round(between(16, 64))
    weight = torch.randn(classes, width, generator=generator, dtype=torch.float64) * between(2, 12) / math.sqrt(width)
    head = Head(weight, torch.randn(classes, generator=generator, dtype=torch.float64) / 2)

    def draw(count: int) -> tuple[Tensor, Tensor]:
        features = torch.randn(count, width, generator=generator)
        return features, torch.multinomial(head.logits(features).softmax(1), 1, generator=generator)[:, 0]

    train = Features.of(*draw(2 * rows)) if seed % 2 else None
    labelling = Labelling(Task.MULTICLASS, tuple(map(str, range(classes))))
    fit = calibrate_head(labelling, head, train, Features.of(*draw(rows)), FitOptions())
    test, new = draw(_TEST_ROWS)[0], fit.stages[-1].head if fit.stages else head
    truth = head.logits(test).softmax(1)
    before, after = (torch.nn.functional.cross_entropy(each.logits(test), truth) for each in (head, new))
    return Trial(rows, classes, fit.chosen, float(after / before - 1))


def main(count: int = 200, first_seed: int = 0) -> None:
    trials = [trial(seed) for seed in range(first_seed, first_seed + count)]
    print("| Validation rows | Trials | Left unchanged | True loss up by more than 2 % | Mean rise | Worst rise |")
    print("|---|--:|--:|--:|--:|--:|")
    for low, high in ((100, 299), (300, 999), (1000, 5000), (100, 5000)):
        if some := [each for each in trials if low <= each.rows <= high]:
            harms, unchanged = [each.harm for each in some], sum(each.chosen == "unchanged" for each in some)
            harmed = sum(harm > HARM for harm in harms)
            print(
                f"| {low:,} to {high:,} | {len(some)} | {unchanged} | {harmed} ({harmed / len(some):.1%}) "
                f"| {fmean(harms):.2%} | {max(harms):.1%} |"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
