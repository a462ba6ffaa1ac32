"""How often each rule keeps its promise on fresh rows, with independent, grouped and resampled rows.

python -m benchmarks.promises [DRAWS]
"""

import sys
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import softmax

from ic_tool.core.decision import parse_decision
from ic_tool.rules.rule import Cases, UnsupportedError
from ic_tool.rules.table import RULES

GOALS = ("coverage=0.9", "class-coverage=0.9", "error=0.05", "recall=0.9", "precision=0.8", "cost=1:20")
KINDS = ("independent", "grouped", "resampled")


def drawn(chance, rows, classes, kind, sharpness=1.0):
    """Rows of a group, 1 to 19 of them, share most of their logits and of their labels' noise.

    Resampled rows have a fifth of the first class's share, and the weights that undo that.
    """
    groups = np.repeat(np.arange(rows), chance.integers(1, 20, rows) if kind == "grouped" else 1)[:rows]
    shared = (3 * chance.normal(size=(rows, classes)) - 2 * (np.arange(classes) == 1))[groups]
    logits = shared + chance.normal(size=shared.shape) / 2
    noise = np.where(chance.random((rows, 1)) < 0.8, *(chance.gumbel(size=logits.shape)[at] for at in (groups, ...)))
    labels = (logits + noise).argmax(axis=1)
    weights = np.where((labels == 0) & (kind == "resampled"), 5.0, 1.0)
    kept = chance.random(rows) < 1 / weights
    return Cases(softmax(sharpness * logits, axis=1)[kept], labels[kept], weights[kept], groups[kept], groups[kept])


@cache
def population(classes, sharpness, size):
    return drawn(np.random.default_rng(2**31), size, classes, "independent", sharpness)


def figures(rule, level, thresholds, cases):
    found = rule.figures(level, rule.keeps(cases.probabilities, thresholds), cases)
    return {name: hits @ cases.weights / (among @ cases.weights) for name, (hits, among) in found.items()}


def outcomes(text, kind, draws, fresh_rows=400_000):
    """The true figure under each draw's threshold, where the rows supported one. The model is over-confident."""
    goal = parse_decision(text)
    rule = RULES[goal.rule]
    classes, sharpness = 2 if rule.is_yes_or_no else 4, 1.5 if rule.promised else 1.0
    fresh, found = population(classes, sharpness, fresh_rows), []
    if goal.rule == "class-coverage":  # judged within the rarest class
        fresh = replace(fresh, weights=fresh.truth(1))
    for seed in range(draws):
        chance = np.random.default_rng(seed)
        rows = int(np.exp(chance.uniform(np.log(1000), np.log(10_000))))
        try:
            thresholds = rule.thresholds(
                goal.level, *(drawn(chance, rows, classes, kind, sharpness) for _ in range(2)), "abcd"[:classes]
            )
        except UnsupportedError:
            continue
        found.append(figures(rule, goal.level, thresholds, fresh)[rule.promised or "cost"])
        if not rule.promised:  # it depends on no rows
            return np.array(found * draws)
    return np.array(found)


def lowest_cost(text):
    goal, fresh = parse_decision(text), population(2, 1.0, 400_000)
    return min(figures(RULES["cost"], goal.level, [each], fresh)["cost"] for each in np.geomspace(0.005, 0.5, 100))


def main(draws=500):
    print("| Rule | Rows | Refused | Mean on fresh rows | Level met |\n|---|---|--:|--:|--:|")
    for text in GOALS[:-1]:
        for kind in KINDS:
            found, level = outcomes(text, kind, draws), parse_decision(text).level[0]
            met = (found <= level if text.startswith("error") else found >= level).mean()
            share = "" if "coverage" in text else f"{met:.1%}"
            print(f"| `{text}` | {kind} | {draws - len(found)} | {found.mean():.2%} | {share} |", flush=True)
    cost = outcomes(GOALS[-1], KINDS[0], 1)[0]
    print(f"\n`{GOALS[-1]}` costs {cost:.4f} a row, and the best threshold in hindsight {lowest_cost(GOALS[-1]):.4f}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
