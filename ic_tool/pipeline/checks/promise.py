"""Whether a rule keeps its promise on the rows that are reported on."""

import math

from ic_tool.core.messages import Doubt
from ic_tool.metrics.catalogue import METRICS, Better
from ic_tool.metrics.intervals import Z
from ic_tool.metrics.results import Results
from ic_tool.pipeline.context import Context
from ic_tool.rules.table import RULES

_CLEARLY = 3.5  # standard errors, of these rows and of those that set the threshold together


def check_promise(context: Context, results: Results) -> None:
    for result in results.subjects:
        decision = result.decision
        if not (decision and decision.thresholds and (name := RULES[decision.rule].promised)):
            continue
        value, (low, high) = result.metrics[name], result.intervals[name]
        is_ceiling = METRICS[name].better is Better.LOWER
        missed, reach = (
            (value - decision.level[0], value - low) if is_ceiling else (decision.level[0] - value, high - value)
        )
        if missed > _CLEARLY * reach / Z * math.sqrt(1 + results.rows / decision.rows):
            context.messages.doubt(
                Doubt.DRIFT,
                f"{context.dataset.name}: the rule {decision} gives {value:.1%} on these {results.rows:,} rows, which "
                "chance cannot explain. They differ from those that set its threshold. Calibrate the original on rows "
                "like production's.",
            )
