"""Running models over rows that have no labels, with nothing kept."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ic_tool.data.rows import Rows
from ic_tool.features.capture import refuse_non_finite
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.table import task_of

_BLOCK_OUTPUTS = 2**18


def outputs_of(context: Context, members: Sequence[Predictor], rows: Rows) -> Iterator[Tensor]:
    """Those of the members' mixture, in the data's units, for one run of rows after another."""
    labelling = members[0].labelling
    step = max(_BLOCK_OUTPUTS // max(len(labelling.names), 4), 1)
    with context.progress("Predicting", len(rows) * len(members)) as advance:
        for start in range(0, len(rows), step):
            block, mean = rows.take(torch.arange(start, min(start + step, len(rows)))), torch.empty(0)
            for count, member in enumerate(members, 1):
                parts = []
                for batch in member.capturer.batches(block):
                    parts.append(member.backend.head.logits(member.backend.features(batch)))
                    advance(len(parts[-1]))
                refuse_non_finite(member.name, outputs := torch.cat(parts), block)
                outputs = labelling.in_data_units(outputs)
                mean = task_of(labelling).mix(mean, outputs, count) if count > 1 else outputs
            yield mean
