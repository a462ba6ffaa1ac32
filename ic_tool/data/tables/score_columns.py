"""Which of a table's columns hold a model's saved scores. Such tables often have others: a fold, an id, a decision."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ic_tool.core.choices import ScoreKind
from ic_tool.core.errors import InputError, listing
from ic_tool.data.tables.cells import Cells, find_decimal, texts
from ic_tool.data.tables.table import DataTable
from ic_tool.tasks.class_names import class_places
from ic_tool.tasks.labels import name_key
from ic_tool.tasks.score_names import words_of

USUAL_TRUTHS = ("y true", "ytrue", "true", "truth", "actual", "ground truth", "true label", "gold", "gold label")
_WORDS = {
    ScoreKind.LOGITS: {"logit", "logits", "logprob", "logprobs", "logp", "margin"},
    ScoreKind.PROBABILITIES: {"p", "pr", "prob", "probs", "proba", "probability", "probabilities"},
    ScoreKind.VALUES: {"forecast", "estimate"},
}
_OF_ANY_KIND = {"score", "scores", "pred", "preds", "predicted", "prediction", "output", "outputs", "hat", "yhat"}
_OWN_COLUMNS = ("model", "role", "row")  # that --predictions writes
_MASKED = -1e30
_MOST_CLASSES_NAMED = 5000


def with_finite_masks(table: DataTable) -> DataTable:
    """Minus infinity, which marks an option that a row does not have, as a number."""

    def finite(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_string(column.type):
            return pc.replace_substring_regex(column, r"(?i)^\s*[-−](inf|infinity|∞)\s*$", f"{_MASKED:.0e}")
        is_float = pa.types.is_float32(column.type) or pa.types.is_float64(column.type)
        return pc.if_else(pc.equal(column, -np.inf), pa.scalar(_MASKED, column.type), column) if is_float else column

    return replace(table, columns=[finite(column) for column in table.columns])


def truth_columns(table: DataTable) -> tuple[str, ...]:
    """As files of predictions name them. ictool's own has one for each label of a multilabel model."""
    is_own = all(map(table.has, _OWN_COLUMNS))
    if is_own and len(models := pc.unique(texts(table, "model")).to_pylist()) > 1:
        raise InputError(
            f"{table.name}: holds the same rows under {len(models)} models ({listing(models, 4)}). Keep the lines of "
            "one, or write the file again with `ictool evaluate` on that model."
        )
    named = tuple(name.strip() for name in table.names if name_key(name) in USUAL_TRUTHS)
    return named[:1] if len(named) == 1 else tuple(name for name in table.names if is_own and name[:7] == "actual_")


def score_columns(table: DataTable, others: Sequence[str], target: str | None, kind: ScoreKind) -> tuple[str, ...]:
    """`others` are the columns that have no role yet."""
    cells = Cells(table, find_decimal(table, others))
    if not table.has_header or not (numeric := [name for name in others if cells.is_numeric(name)]):
        return tuple(others)
    by_word = (_with_a_word(numeric, words) for words in (_WORDS[kind], _OF_ANY_KIND))
    classes = (
        () if target is None or cells.is_numeric(target) else tuple(cells.words(target).distinct[:_MOST_CLASSES_NAMED])
    )
    named = next(filter(None, by_word), None) or _named_after(numeric, classes)
    whole = [name for name in named or numeric if _counts(cells, name)]
    if len(whole) in (0, len(named or numeric)):
        return tuple(named or numeric)
    if named:  # a decision beside its score, unless they are of one family, as p_cat and p_dog are
        families = {words_of(name)[0] for name in named}, {words_of(name)[-1] for name in named}
        is_family = any(len(each) == 1 and each <= _WORDS[kind] | _OF_ANY_KIND for each in families)
        return tuple(name for name in named if is_family or name not in whole)
    raise InputError(
        f'{table.name}: column "{whole[0]}" holds only whole numbers, unlike the others, so it may be no score. '
        f"Name the scores, as in --features {','.join([name for name in numeric if name not in whole][:8])}."
    )


def _with_a_word(names: Sequence[str], words: set[str]) -> list[str]:
    return [name for name in names if words & set(words_of(name))]


def _named_after(names: Sequence[str], classes: tuple[str, ...]) -> list[str]:
    """Those that are named as the classes are, with the same start and end. A class with no row has a column too."""
    parts = [name_key(name).rpartition(name_key(classes[0])) for name in names] if all(classes[:1] or [""]) else []
    for start, end in ((start, end) for start, found, end in parts if found and (start or end)):
        own = [name for name in names if name_key(name).startswith(start) and name_key(name).endswith(end)]
        places = class_places(classes, tuple(name_key(name).removeprefix(start).removesuffix(end) for name in own))
        if len(own) > 1 and (places >= 0).all():
            return own
    return []


def _counts(cells: Cells, name: str) -> bool:
    """A column of zeros is a class that is never predicted, and one of masks an option that is never given."""
    values = cells.numbers(name, "Fix the cell, or name the scores with --features.")
    values = values[values > -1e4]
    return bool(values.any()) and not (values % 1).any()
