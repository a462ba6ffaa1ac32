"""Checks that the model gets its rows as it does in production."""

import re
from dataclasses import replace

import torch
from torch import Tensor

from ic_tool.backends.torch.head_finder import close
from ic_tool.backends.torch.runner import InputMismatchError, cycled
from ic_tool.commands.run import Run
from ic_tool.core import ranks
from ic_tool.core.errors import listing
from ic_tool.core.preprocessing import TOKEN_COUNTS, Inputs
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.data.tables.table import name_key
from ic_tool.features.capture import Capturer

_ROWS_COMPARED = 5
_TEXTS_MEASURED = 2000
_WEIGHTS = re.compile(r"(sample|row|instance|example|importance|case) ?weights?|weights")


def check_feeding(run: Run, capturer: Capturer, rows: Rows) -> Capturer:
    """The capturer to go on with: one whose rows depend on their batch caches nothing."""
    list_unused(run, rows)
    _count_cut_texts(run, capturer, rows)
    few = sample(rows, _ROWS_COMPARED, run.settings.seed)
    batches = list(few.batches(_ROWS_COMPARED, capturer.preprocessing))
    _check_arguments(run, capturer, batches[0])
    network = capturer.network
    together = torch.cat([network.features(batch) for batch in batches])
    alone = torch.cat([_features_alone(capturer, row) for row in few.batches(1, capturer.preprocessing)])
    if few.cache_scope() is None or ranks.agree(close(together.to(network.model.input_dtype), alone)):
        return capturer
    run.messages.warn(
        f"{network.name}: its output for a row depends on the other rows of the batch, so these figures depend on "
        "--batch-size. The usual causes are a recurrent or attention layer without batch_first=True, padding that is "
        "not masked, and statistics taken over the batch. Fix that, or pass --batch-size 1 if rows come one at a time."
    )
    return replace(capturer, cache=None)


def list_unused(run: Run, rows: Rows) -> None:
    unused = {name: is_input for source in rows.sources for name, is_input in source.unused().items()}
    unused = {name: is_input for name, is_input in unused.items() if name_key(name) != name_key(run.settings.by or "")}
    for name in [name for name in unused if _WEIGHTS.fullmatch(name_key(name))]:
        del unused[name]
        run.messages.warn(
            f'{run.dataset.name}: "{name}" is not used, so every row counts the same. If your own loss weighs the '
            "rows, these figures and a refit do not hold for it: draw the rows in proportion to their weights."
        )
    if inputs := [name for name, is_input in unused.items() if is_input]:
        run.messages.warn(
            f"{run.dataset.name}: the model is not given {listing(inputs)}. If that is an input, name it as the "
            'model\'s argument, or for a sentence pair list both columns under "text" in a spec; if not, remove it.'
        )
    if others := [name for name, is_input in unused.items() if not is_input]:
        run.messages.note(f"{run.dataset.name}: not used: {listing(others, 12)}.")


def unfilled_arguments(capturer: Capturer, rows: Rows) -> list[str]:
    """The model's optional inputs for which the data has nothing."""
    return capturer.network.model.signature.unfilled(next(rows.batches(1, capturer.preprocessing)))


def _check_arguments(run: Run, capturer: Capturer, batch: Inputs) -> None:
    model, name = capturer.network.model, capturer.network.name
    bound = model.signature.bind(batch)
    given = {
        model.signature.names[key] if isinstance(key, int) and key < len(model.signature.names) else key
        for key in bound
    }
    if unfilled := model.signature.unfilled(batch):
        run.messages.note(f"{name}: runs without {listing(unfilled)}, for which the data has nothing.")
    if isinstance(batch, Tensor) or TOKEN_COUNTS not in batch:
        if not isinstance(batch, Tensor) and len(batch) > len(bound):
            run.messages.note(f"{name}: takes only {listing([*map(str, given)])} of the data's inputs.")
        ids, pad_id = next(iter(bound.values())), model.text_limits.pad_id
        is_padded = (
            pad_id is not None and ids.ndim == 2 and bool(((ids[:, 0] == pad_id) | (ids[:, -1] == pad_id)).any())
        )
        if is_padded and "attention_mask" not in given:
            run.messages.warn(
                f"{run.dataset.name}: its token ids are padded, but there is no attention_mask, so {name} reads the "
                "padding as text. Save the mask beside the ids, under that name."
            )


def _features_alone(capturer: Capturer, row: Inputs) -> Tensor:
    try:
        return capturer.network.features(row)
    except (InputMismatchError, IndexError, RuntimeError):  # `squeeze()` takes a batch of one for no batch
        return capturer.network.features(cycled(row, 2))[:1]


def _count_cut_texts(run: Run, capturer: Capturer, rows: Rows) -> None:
    if tokenizer := capturer.preprocessing.tokenizer:
        measured = sample(rows, _TEXTS_MEASURED, run.settings.seed)
        if count := sum(map(tokenizer.count_cut, measured.texts())):
            run.messages.note(
                f"{count:,} of {len(measured):,} texts checked are cut to {tokenizer.max_length:,} tokens. "
                "--max-length sets that."
            )
