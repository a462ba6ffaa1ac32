"""A language model with new rows for its answers: what they do to other text, and the folder that holds them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ic_tool.backends.batches import close
from ic_tool.backends.language.answer_rows import AnswerRows
from ic_tool.backends.language.other_text import effect_on, other_text
from ic_tool.backends.language.output_layer import OutputLayer
from ic_tool.backends.language.reader import Query, Reader
from ic_tool.backends.language.tokens import Tokens
from ic_tool.checkpoints.head_rows import added_bytes, write_rows
from ic_tool.commands.notation import show_bytes
from ic_tool.commands.prompted import prompts_of, reader_of
from ic_tool.commands.run import Run
from ic_tool.commands.write_model import model_outputs
from ic_tool.core import ranks
from ic_tool.core.calibration import Calibration, HeadChange
from ic_tool.core.errors import InputError
from ic_tool.core.files import Output
from ic_tool.core.head import Head
from ic_tool.core.messages import Doubt
from ic_tool.data.rows import Rows
from ic_tool.loading.load_model import ModelOptions, load_model
from ic_tool.pipeline.predictor import Predictor

_POSITIONS = 1024
_MOST_PERPLEXITY = 1.05  # after, over before


def side_effects(run: Run, predictor: Predictor, backend: AnswerRows, head: Head, rows: Rows) -> str:
    """Notes what the new rows do beside the answers, and gives what the verdict must say of them."""
    if text := other_text(backend.reader, prompts_of(predictor, rows, run.seed), _POSITIONS):
        effect = ranks.agree(effect_on(text, backend, backend.with_head(head)[0]))
        sign = (
            f"Inside the test rows' prompts, the new rows of the head change {effect.changed:,} of "
            f"{effect.positions:,} greedy tokens, and the other words' perplexity by {effect.perplexity - 1:+.2%}."
        )
        if effect.perplexity > _MOST_PERPLEXITY and effect.is_predicted:
            run.messages.doubt(Doubt.WORSE, f"{sign} -o NAME.ictool writes a map, and leaves the model as it is.")
        else:
            run.messages.note(sign)
    if predictor.threshold is not None:
        run.messages.note(
            "In any mode, a language model's new rows may reorder close prompts. A map keeps the ranking."
        )
    return untying(backend.reader, backend.layer)


def untying(reader: Reader, layer: OutputLayer) -> str:
    if not layer.stored.copies:
        return ""
    return f"with its head untied, which adds {show_bytes(added_bytes(reader.model.checkpoint, layer.stored))}"


def answer_outputs(
    backend: AnswerRows, head: Head | None, record: Calibration, destination: Path, options: ModelOptions, force: bool
) -> list[Output]:
    layer, rows = backend.layer, backend.with_head(head or backend.head)[0].rows
    old, new = Head(layer.rows(backend.tokens), None), Head(rows.double(), None)
    change = HeadChange(layer.stored.name, old, new, rows.dtype, backend.tokens)
    record = replace(record, changes=(change,), feature_scale=None, feature_offset=None)
    return row_outputs(backend.reader, layer, backend.tokens, rows, record, destination, options, force)


def row_outputs(
    reader: Reader,
    layer: OutputLayer,
    tokens: Tokens,
    rows: Tensor,
    record: Calibration | None,
    destination: Path,
    options: ModelOptions,
    force: bool,
) -> list[Output]:
    """The model cannot run once they are written: it makes room for its copy."""
    checkpoint, is_changed = reader.model.checkpoint, not torch.equal(rows.double(), layer.rows(tokens))
    writer = partial(write_rows, checkpoint, layer.stored, tokens, rows) if is_changed else None
    verify = partial(_verify, reader, layer, tokens, rows, options)
    return model_outputs(checkpoint, {}, record, destination, verify, force, writer)


def _verify(
    reader: Reader, layer: OutputLayer, tokens: Tokens, rows: Tensor, options: ModelOptions, draft: Path
) -> None:
    """The answers are the probe's input too, so that a change to their embeddings would show."""
    query = reader.query(tokens[:8], (*tokens[:8], 0))._replace(start=0)
    expected, embedded = reader.plain_logits(query).double(), _embedded(reader, tokens)
    change = layer.scale * (rows.double() - layer.rows(tokens))
    expected[:, list(tokens)] += reader.states([query])[0].double() @ change.T
    for each in reader.module.parameters():
        each.data = each.new_empty(0)
    written = reader_of(load_model(draft, options), reader.device)
    if not _agrees(written, query, expected, tokens, (rows, embedded)):
        raise InputError(
            f"{reader.name}: nothing was written, since transformers does not load the new head as it was stored. "
            "Pass -o NAME.ictool for a map of the answers' scores."
        )


def _agrees(written: Reader, query: Query, logits: Tensor, tokens: Tokens, rows: Sequence[Tensor]) -> bool:
    own = written.head.weight[list(tokens)].cpu(), _embedded(written, tokens)
    return all(map(torch.equal, own, rows)) and close(written.plain_logits(query), logits)


def _embedded(reader: Reader, tokens: Tokens) -> Tensor:
    return reader.module.get_input_embeddings().weight[list(tokens)].cpu()  # type: ignore[no-any-return]
