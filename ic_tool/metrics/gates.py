"""Reading `--require`. Free of torch, so that a slip is refused before the model runs."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ic_tool.core.errors import InputError, listing, suggestion
from ic_tool.metrics.catalogue import METRICS, OF_RULES, Metric

_LONGEST = 200
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_EACH = re.compile(r"each\s*:", re.IGNORECASE)
_GATE = re.compile(r"(?P<metric>[^<>=!≤≥]*)(?P<operator>[<>=!≤≥]+)(?P<bound>.*)", re.DOTALL)
_BOUND = re.compile(rf"(?P<number>[+-]?{_NUMBER})|baseline(?:\s*(?P<sign>[+-])\s*(?P<margin>{_NUMBER}))?", re.ASCII)
_EXAMPLES = "Write it like 'ece<=0.03' or 'accuracy>=baseline-0.005', with the quotes."
_OTHER_NAMES = {
    "loss": "nll",
    "log_loss": "nll",
    "logloss": "nll",
    "cross_entropy": "nll",
    "iou": "miou",
    "mean_iou": "miou",
    "acc": "accuracy",
    "roc_auc": "auc",
    "auroc": "auc",
    "ap": "average_precision",
    "pr_auc": "average_precision",
    "sensitivity": "recall",
    "oe": "observed_expected",
    "prevalence": "base_rate",
    "confidence": "mean_confidence",
    "bias": "e_avg",
    "adaptive_ece": "equal_mass_ece",
    "smece": "smooth_ece",
}


@dataclass(frozen=True)
class Gate:
    text: str
    metric: Metric
    operator: str  # <, <=, > or >=
    bound: float  # the threshold, or what is added to the baseline's figure
    against_baseline: bool
    names_a_number: bool  # as its bound or its margin
    for_each: bool = False  # slice

    def admits(self, value: float) -> bool:
        """Never a NaN."""
        if value == self.bound:
            return self.operator.endswith("=")
        return value < self.bound if self.operator.startswith("<") else value > self.bound


def parse_gate(text: str) -> Gate:
    if len(text) > _LONGEST:
        raise InputError(f'Gate "{text[:40]}...": is longer than {_LONGEST} characters. {_EXAMPLES}')
    text = text.strip()
    place = f'Gate "{text}"'
    for_each = _EACH.match(text)
    if not (parts := _GATE.fullmatch(text[for_each.end() if for_each else 0 :].lower())):
        raise InputError(f"{place}: has no comparison; a shell takes a bare < or > for itself. {_EXAMPLES}")
    metric = _find_metric(parts["metric"].strip(), place)
    if parts["operator"] not in ("<", "<=", ">", ">="):
        raise InputError(f'{place}: "{parts["operator"]}" is not one of <=, <, >= and >. {_EXAMPLES}')
    written = parts["bound"].strip()
    if not (bound := _BOUND.fullmatch(written)):
        raise InputError(f'{place}: "{written}" is not a number, or baseline with a margin. {_remedy(written)}')
    against_baseline = bound["number"] is None
    number = float((bound["sign"] or "") + (bound["margin"] or "0") if against_baseline else bound["number"])
    gate = Gate(text, metric, parts["operator"], number, against_baseline, written != "baseline", bool(for_each))
    _check_bound(gate, place)
    return gate


def check_gates(
    gates: Sequence[Gate],
    metrics: Sequence[Metric] | None,
    *,
    has_baseline: bool,
    has_slices: bool = False,
    strict: bool,
) -> None:
    """Refuse gates that this run could not judge. `metrics` are the task's, once that is known."""
    for gate in gates:
        if gate.against_baseline and not has_baseline:
            raise InputError(f'Gate "{gate.text}": there is no baseline to compare with. Add --baseline MODEL.')
        if gate.for_each and not has_slices:
            raise InputError(f'Gate "{gate.text}": there are no slices to judge. Add --by COLUMN.')
        if gate.for_each and not gate.metric.has_interval:
            raise InputError(
                f'Gate "{gate.text}": {gate.metric.name} has no interval, so noise in a small slice would fail it. '
                "Use observed_expected, ece or nll."
            )
        if strict and not gate.metric.has_interval:
            raise InputError(
                f'Gate "{gate.text}": {gate.metric.name} has no interval, so --strict cannot judge it. '
                "Use ece, brier or nll, or judge this gate in a run without --strict."
            )
        if metrics and gate.metric not in metrics:
            names = listing([metric.name for metric in metrics], most=20)
            lack = "it takes a --decide rule that gives" if gate.metric in OF_RULES else "this model's task has no"
            raise InputError(f'Gate "{gate.text}": {lack} {gate.metric.name}. Choose from: {names}.')


def _find_metric(name: str, place: str) -> Metric:
    if name in METRICS:
        return METRICS[name]
    if not name:
        raise InputError(f"{place}: names no metric. {_EXAMPLES}")
    raise InputError(f'{place}: "{name}" is not a metric. {suggestion(_OTHER_NAMES.get(name, name), METRICS)}')


def _remedy(written: str) -> str:
    if "%" in written:
        return "Write a percentage as a fraction: 0.9 for 90%."
    if re.search(r"[<>]", written):
        return "Give each gate its own --require."
    if (word := re.match(r"[a-z]+", written)) and word[0] != "baseline":
        hint = suggestion(word[0], ["baseline"])
        return hint if hint.endswith("?") else _EXAMPLES
    return _EXAMPLES


def _check_bound(gate: Gate, place: str) -> None:
    name, (low, high) = gate.metric.name, gate.metric.bounds
    if not math.isfinite(gate.bound):
        raise InputError(f"{place}: its number is too large. {_EXAMPLES}")
    if gate.against_baseline and not gate.metric.has_interval:
        raise InputError(
            f"{place}: {name} has no paired interval, so it cannot be judged against a baseline. "
            "Compare it with a number, or use ece, brier or nll."
        )
    size = abs(gate.bound) if gate.against_baseline else gate.bound
    if size > high:
        raise InputError(f"{place}: {name} is never above {high:g}. Write a percentage as a fraction: 0.9 for 90%.")
    if size < low:
        raise InputError(f"{place}: {name} is never below {low:g}. {_EXAMPLES}")
