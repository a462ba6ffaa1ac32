"""How production enlarges logits that are coarser than the labels: with `align_corners`, or without."""

from collections.abc import Callable
from dataclasses import replace

from ic_tool.commands.run import Run
from ic_tool.core import ranks
from ic_tool.core.calibration import Calibration
from ic_tool.core.predictions import Units
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.matching.grid import GridMatcher
from ic_tool.pipeline.checks.means import mean_of
from ic_tool.pipeline.predictor import Predictor

_ROWS_TRIED = 12
_CLEARLY = 3.0  # standard errors


def with_corners(
    run: Run, predictor: Predictor, known: Calibration | None, rows: Rows, spare: Callable[[], Rows]
) -> Predictor:
    """As stated, or as recorded, or else as the sizes suggest, unless the other way clearly fits the labels better."""
    if not isinstance(matcher := predictor.matcher, GridMatcher):
        return predictor
    stated = run.settings.align_corners and run.settings.align_corners == "true"
    if (given := stated if stated is not None else known and known.align_corners) is not None:
        return replace(predictor, matcher=replace(matcher, align_corners=bool(given)))
    if (sizes := matcher.enlargement(rows)) is None:
        return predictor
    # Strided convolutions of a side of 8k + 1 centre their k + 1 outputs on its pixels 0, 8, 16 and so on.
    aligned = all(whole % part and (whole - 1) % max(part - 1, 1) == 0 for part, whole in sizes)

    def is_other_better(rows: Rows) -> bool:
        losses = matcher.losses_both_ways(sample(rows, _ROWS_TRIED, run.seed))
        gain = (losses[:, 0] - losses[:, 1]) * (-1 if aligned else 1)
        return ranks.agree(len(gain) > 1 and mean_of(Units.of(len(gain), None, None), gain).exceeds(0, _CLEARLY))

    # The rows of the figures only raise the question, and others settle it.
    aligned ^= is_other_better(rows) and is_other_better(spare())
    run.messages.note(
        f"{predictor.name}: its logits are enlarged to the labels with align_corners={aligned}. If production does "
        f"otherwise, pass --align-corners {str(not aligned).lower()}."
    )
    return replace(predictor, matcher=replace(matcher, align_corners=aligned))
