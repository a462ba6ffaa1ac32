"""The columns that `predict` adds to a block of rows."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from ic_tool.core.decision import Decision
from ic_tool.core.predictions import Labelling
from ic_tool.metrics.outcomes import Flags
from ic_tool.report.predictions_file import column_suffixes
from ic_tool.rules.table import RULES
from ic_tool.tasks.cases import class_probabilities
from ic_tool.tasks.table import task_of

_BETWEEN = "|"


def predicted_columns(outputs: Tensor, labelling: Labelling, decision: Decision | None) -> dict[str, pa.Array]:
    """`outputs` are logits, or a regression's values in the data's units."""
    task, names, suffixes = task_of(labelling), labelling.names, column_suffixes(labelling.names)
    if not task.has_classes:
        columns = [f"predicted_{each}" for each in suffixes] if names[1:] else ["predicted"]
        return dict(zip(columns, map(pa.array, outputs.T.contiguous().numpy()), strict=True))
    rivals, kept = list(class_probabilities(labelling.task, outputs)), list[Flags]()
    if decision:
        own = [decision] if task.one_class_a_row else map(decision.for_label, range(len(names)))
        kept = [RULES[decision.rule].keeps(each, rule.thresholds) for each, rule in zip(rivals, own, strict=True)]
    if task.one_class_a_row:
        probabilities, predicted = rivals[0].T, pa.array(names, pa.string()).take(rivals[0].argmax(axis=1))
        decided = {"decision": _listed(kept[0], names)} if kept else {}
    else:
        probabilities = np.stack([each[:, 1] for each in rivals])
        predicted = _listed(probabilities.T > 0.5, names)
        decided = {"decision": _listed(np.stack([each[:, 1] for each in kept], 1), names)} if kept else {}
        if decision and not RULES[decision.rule].is_yes_or_no:
            decided["abstained"] = _listed(~np.stack([each.any(axis=1) for each in kept], 1), names)
    shares = {f"probability_{name}": pa.array(each) for name, each in zip(suffixes, probabilities, strict=True)}
    return {"predicted": predicted, **shares, **decided}


def _listed(kept: Flags, names: Sequence[str]) -> pa.Array:
    """Each row's classes as one text, which is empty for none."""
    spelt = pa.array(
        [json.dumps(each, ensure_ascii=False) if _BETWEEN in each else each for each in names], pa.string()
    )
    starts = np.append(0, kept.sum(axis=1).cumsum()).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(starts, spelt.take(kept.nonzero()[1])), _BETWEEN)
