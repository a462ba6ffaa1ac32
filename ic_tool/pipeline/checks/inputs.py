"""Checks that the model gets its rows as it does in production."""

import re
from dataclasses import replace

import torch
from torch import Tensor

from ic_tool.backends.backend import InputMismatchError
from ic_tool.backends.batches import close, cycled
from ic_tool.core import ranks
from ic_tool.core.errors import listing
from ic_tool.core.messages import Doubt
from ic_tool.core.preprocessing import TOKEN_COUNTS, TOKEN_INPUTS, Inputs
from ic_tool.data.rows import Rows
from ic_tool.data.slicing import sliced_columns
from ic_tool.data.splits import sample
from ic_tool.features.capture import Capturer
from ic_tool.pipeline.context import Context
from ic_tool.tasks.labels import name_key

_ROWS_COMPARED = 5
_TEXTS_MEASURED = 2000
_TEXTS_READ, _MOST_UNKNOWN = 200, 0.1
_WEIGHTS = re.compile(r"(sample|row|instance|example|importance|case) ?weights?|weights")


def check_feeding(context: Context, capturer: Capturer, rows: Rows) -> Capturer:
    """The capturer to go on with: one whose rows depend on their batch caches nothing."""
    list_unused(context, rows)
    _count_cut_texts(context, capturer, rows)
    _check_unknown_tokens(context, capturer, rows)
    few = sample(rows, min(_ROWS_COMPARED, capturer.backend.batch_size + 1), context.seed)
    batches = list(few.batches(_ROWS_COMPARED, capturer.preprocessing))
    _check_arguments(context, capturer, batches[0])
    together = torch.cat([capturer.backend.features(batch) for batch in batches])
    alone = torch.cat([_features_alone(capturer, row) for row in few.batches(1, capturer.preprocessing)])
    if few.cache_scope() is None or capturer.backend.facts.is_random or ranks.agree(close(together, alone)):
        return capturer
    context.messages.doubt(
        Doubt.MODEL,
        f"{capturer.backend.name}: its output for a row depends on the other rows of the batch, and on its size. "
        "The usual causes are a recurrent or attention layer without batch_first=True, padding that is not masked, "
        "and statistics taken over the batch, as in dynamic quantisation. Fix that.",
        "batch_size",
    )
    return replace(capturer, cache=None)


def list_unused(context: Context, rows: Rows) -> None:
    if not rows.sources[0].is_labelled:
        return
    described = (*rows.sources[0].row_columns.names, *sliced_columns(context.by))
    unused = {name: is_input for source in rows.sources for name, is_input in source.unused().items()}
    unused = {name: is_input for name, is_input in unused.items() if name_key(name) not in map(name_key, described)}
    has_weights = context.dataset.deployment.sample_weight is not None
    for name in [name for name in unused if _WEIGHTS.fullmatch(name_key(name)) and not has_weights]:
        del unused[name]
        context.messages.doubt(
            Doubt.ROWS,
            f'{context.dataset.name}: "{name}" is not used, so every row counts the same. If your own loss weighs the '
            "rows, these figures and a refit do not hold for it.",
            "sample_weight",
        )
    if inputs := [name for name, is_input in unused.items() if is_input]:
        context.messages.doubt(
            Doubt.INPUTS,
            f"{context.dataset.name}: the model is not given {listing(inputs)}. If that is an input, name it as the "
            "model's argument; if not, remove it.",
            "text" * bool(rows.sources[0].kind == "text"),
        )
    if others := [name for name, is_input in unused.items() if not is_input]:
        context.messages.note(f"{context.dataset.name}: not used: {listing(others, 12)}.")


def _check_arguments(context: Context, capturer: Capturer, batch: Inputs) -> None:
    model, name = capturer.backend.facts, capturer.backend.name
    bound = model.signature.bind(batch)
    given = {
        model.signature.names[key] if isinstance(key, int) and key < len(model.signature.names) else key
        for key in bound
    }
    if unfilled := model.signature.unfilled(batch):
        context.messages.doubt(
            Doubt.INPUTS,
            f"{name}: runs without {listing(unfilled)}, for which the data has nothing. If production gives the model "
            "that, these figures and a refit are wrong there: add it to the data, under that name.",
        )
    if isinstance(batch, Tensor) or TOKEN_COUNTS not in batch:
        if not isinstance(batch, Tensor) and len(batch) > len(bound):
            context.messages.note(f"{name}: takes only {listing([*map(str, given)])} of the data's inputs.")
        ids, pad_id = next(iter(bound.values())), model.pad_id
        is_padded = (
            pad_id is not None and ids.ndim == 2 and bool(((ids[:, 0] == pad_id) | (ids[:, -1] == pad_id)).any())
        )
        if is_padded and "attention_mask" not in given:
            context.messages.doubt(
                Doubt.INPUTS,
                f"{context.dataset.name}: its token ids are padded, but there is no attention_mask, so {name} reads "
                "the padding as text. Save the mask beside the ids, under that name.",
            )


def _features_alone(capturer: Capturer, row: Inputs) -> Tensor:
    try:
        return capturer.backend.features(row)
    except (InputMismatchError, IndexError, RuntimeError):  # `squeeze()` takes a batch of one for no batch
        return capturer.backend.features(cycled(row, 2)).chunk(2)[0]


def _count_cut_texts(context: Context, capturer: Capturer, rows: Rows) -> None:
    if tokenizer := capturer.preprocessing.tokenizer:
        measured = sample(rows, _TEXTS_MEASURED, context.seed)
        whole = (each for each in measured.texts() if isinstance(each[0][0], str))  # tagged words are counted singly
        if count := sum(map(tokenizer.count_cut, whole)):
            context.messages.note(
                f"{count:,} of {len(measured):,} texts checked are cut to {tokenizer.max_length:,} tokens.",
                "max_length",
            )


def _check_unknown_tokens(context: Context, capturer: Capturer, rows: Rows) -> None:
    if (tokenizer := capturer.preprocessing.tokenizer) is None or tokenizer.unknown_id is None:
        return
    tokens = tokenizer.encode(next(sample(rows, _TEXTS_READ, context.seed).texts()))
    ids = tokens[TOKEN_INPUTS[0]]
    is_text = tokens["attention_mask"] > 0 if "attention_mask" in tokens else torch.ones_like(ids, dtype=torch.bool)
    check_unknown_share(context, capturer.backend.name, float((ids[is_text] == tokenizer.unknown_id).double().mean()))


def check_unknown_share(context: Context, name: str, share: float) -> None:
    if share > _MOST_UNKNOWN:
        context.messages.doubt(
            Doubt.INPUTS,
            f"{context.dataset.name}: {share:.0%} of its tokens are unknown to the tokenizer of {name}. "
            "Check the texts' language, letter case and encoding.",
            "tokenizer",
        )
