"""Running a language model so that only the positions that are wanted reach its head."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ic_tool.backends.batches import close
from ic_tool.backends.language.half_products import half_products
from ic_tool.backends.language.tokens import Tokens, packed
from ic_tool.backends.torch.devices import full_precision, is_out_of_memory
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.runner import cause_of
from ic_tool.core.errors import InputError

_BATCH_TOKENS = {"cpu": 1024, "other": 8192}
_MOST_CACHED = 16  # times a batch's own tokens: each row gets a copy of the prefix's keys and values
_MOST_LOGITS = 2**24  # at once, where the whole vocabulary is needed
_SHORTEST_PREFIX = 8  # that is worth its copies


class Query(NamedTuple):
    tokens: Tokens  # that the decoder reads
    start: int  # the outputs are wanted from this position on
    source: Tokens = ()  # that the encoder reads, if there is one

    @property
    def wanted(self) -> int:
        return len(self.tokens) - self.start


class _ReachedError(Exception):
    """Ends a forward pass at the head."""


@dataclass(eq=False)
class Reader:
    model: Model
    device: torch.device
    decoder_start: Tokens = ()  # of a model with an encoder
    most_rows: int = 256  # of a batch; halves whenever memory runs out
    prefix: Tokens = ()  # that has been run, for the queries that start with it
    _past: Any = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return self.model.checkpoint.name

    @property
    def module(self) -> Any:
        return self.model.module

    @cached_property
    def head(self) -> Any:
        return self.module.get_output_embeddings()

    @property
    def positions_at_once(self) -> int:
        return max(1, _MOST_LOGITS // len(self.head.weight))

    def query(self, prompt: Tokens, answer: Tokens = ()) -> Query:
        """For the outputs that predict each token of the answer, or with none, the first of any."""
        context, source = (self.decoder_start, prompt) if self.decoder_start else (prompt, ())
        return Query(context + answer[:-1], len(context) - 1, source)

    def states(self, queries: Sequence[Query]) -> list[Tensor]:
        """The head's inputs for each, (wanted, width), on the CPU."""
        found: dict[Query, Tensor] = {}
        for batch, states in self._batches(queries, self._states, None):
            found |= zip(batch, states.cpu().split([each.wanted for each in batch]), strict=True)
        return [found[each] for each in queries]

    def log_probabilities(self, asked: Sequence[tuple[Query, Tokens]]) -> Tensor:
        """Of each answer, summed over its tokens. Answers that differ only in their last token run once."""
        places: dict[Query, list[int]] = {}
        for place, (query, _) in enumerate(asked):
            places.setdefault(query, []).append(place)
        sums = torch.empty(len(asked), dtype=torch.float64)
        for batch, logits in self._batches([*places], self._logits, self.positions_at_once):
            logs = logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(1)
            for query, own in zip(batch, logs.split([each.wanted for each in batch]), strict=True):
                for place in places[query]:
                    sums[place] = own[range(len(own)), asked[place][1]].cpu().double().sum()
        return sums

    def plain_logits(self, query: Query) -> Tensor:
        """(tokens, vocabulary), from the model's own forward pass. For a few tokens only."""
        return self._call(self._arguments([query], 0)).logits[0].cpu()  # type: ignore[no-any-return]

    def after_head(self, query: Query, values: Tensor) -> Tensor:
        """(values, vocabulary): the logits that the model would give, if each output of its head had that value."""

        def constant(layer: object, inputs: object, output: Tensor) -> Tensor:
            return values.to(output.device)[None, :, None].repeat(1, 1, output.shape[-1])

        with self.head.register_forward_hook(constant):
            return self.plain_logits(query)

    def prove(self, query: Query, prefix: Tokens) -> None:
        """That padding changes nothing. The prefix is shared from now on, if that changes nothing either."""
        short = Query(query.tokens[:8], len(query.tokens[:8]) - 1, query.source[:8])
        longer = Query(short.tokens * 2, short.start, short.source * 2)
        if not close(self._states([short, longer], 0)[:1], self._states([short], 0)):
            raise InputError(
                f"{self.name}: its output at a token depends on the padding after it, so it does not predict text "
                "from left to right. Give a causal or an encoder-decoder language model."
            )
        if self.decoder_start or len(prefix) < _SHORTEST_PREFIX or not self._follows(prefix, query):
            return
        with suppress(Exception):  # a model may keep any kind of state, or none
            with self._before_head(lambda states: states[:, -1:]):
                arguments = {**self._arguments([Query(prefix, 0)], 0), "use_cache": True}
                self._past = self._call(arguments)[self._past_name]
            if close(self._states([query, query], len(prefix))[query.wanted :], self._states([query], 0)):
                self.prefix = prefix

    @property
    def _past_name(self) -> str:
        """transformers has renamed it."""
        return "cache" if "cache" in self.model.signature.names else "past_key_values"

    def _follows(self, prefix: Tokens, query: Query) -> bool:
        return query.start >= len(prefix) and query.tokens[: len(prefix)] == prefix and not self._runs_alone(query)

    def _runs_alone(self, query: Query) -> bool:
        return len(query.tokens) > self._usual_length

    @cached_property
    def _usual_length(self) -> int:
        """Past it, some rotary encodings change with the length of the whole batch."""
        settings = self.module.config.get_text_config()
        names = ("original_max_position_embeddings", "max_position_embeddings")
        rope = getattr(settings, "rope_parameters", None) or getattr(settings, "rope_scaling", None) or {}
        lengths = [*(getattr(settings, name, None) for name in names), rope.get(names[0])]
        return min((each for each in lengths if isinstance(each, int) and each > 0), default=2**31)

    def _batches(
        self, queries: Sequence[Query], run: Callable[[Sequence[Query], int], Tensor], most_wanted: int | None
    ) -> Iterator[tuple[list[Query], Tensor]]:
        """Of about one length each, the longest first."""
        by_skipped: dict[int, list[Query]] = {}
        for each in sorted(dict.fromkeys(queries), key=lambda each: -len(each.tokens) - len(each.source)):
            by_skipped.setdefault(len(self.prefix) * self._follows(self.prefix, each), []).append(each)
        for skipped, left in by_skipped.items():
            while left:
                batch = left[: self._count(left, skipped, most_wanted)]
                try:
                    yield batch, run(batch, skipped)
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    if len(batch) == 1:
                        raise InputError(
                            f"{self.name}: {self.device} has no memory for one prompt. Free some, or choose another "
                            "--device."
                        ) from error
                    self.most_rows = len(batch) // 2
                else:
                    left = left[len(batch) :]

    def _count(self, queries: Sequence[Query], skipped: int, most_wanted: int | None) -> int:
        if self._runs_alone(queries[0]):
            return 1
        length = len(queries[0].tokens) + len(queries[0].source)
        budget = _BATCH_TOKENS.get(self.device.type, _BATCH_TOKENS["other"])
        count = min(self.most_rows, budget // (length - skipped), _MOST_CACHED * budget // length)
        wanted = max(each.wanted for each in queries[: max(count, 1)])
        return max(1, min(count, most_wanted // wanted if most_wanted else count))

    def _states(self, batch: Sequence[Query], skipped: int) -> Tensor:
        def stop(states: Tensor) -> Tensor:
            found.append(_wanted(states, batch, skipped))
            raise _ReachedError

        found: list[Tensor] = []
        with self._before_head(stop), suppress(_ReachedError):
            self._call(self._arguments(batch, skipped))
        if not found:
            raise InputError(f"{self.name}: its logits do not come from its output embeddings, so it cannot be read.")
        return found[0]

    def _logits(self, batch: Sequence[Query], skipped: int) -> Tensor:
        with self._before_head(lambda states: _wanted(states, batch, skipped)[None]):
            return self._call(self._arguments(batch, skipped)).logits[0]  # type: ignore[no-any-return]

    @contextmanager
    def _before_head(self, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
        with self.head.register_forward_pre_hook(lambda _, inputs: (change(inputs[0]), *inputs[1:])):
            yield

    def _arguments(self, batch: Sequence[Query], skipped: int) -> dict[str, Any]:
        """Padding follows a row's tokens, where a decoder does not look, so only an encoder needs it masked."""
        tokens = packed([each.tokens[skipped:] for each in batch], 0).to(self.device)
        if self.decoder_start:
            source = packed([each.source for each in batch]).to(self.device)
            given = {"input_ids": source.clamp(min=0), "attention_mask": (source >= 0).long()}
            return {**given, "decoder_input_ids": tokens, "use_cache": False}
        mask = tokens.new_ones(len(batch), skipped + tokens.shape[1])
        past = {self._past_name: _repeated(self._past, len(batch))} if skipped else {}
        return {"input_ids": tokens, "attention_mask": mask, "use_cache": bool(skipped), **past}

    def _call(self, arguments: dict[str, Any]) -> Any:
        try:
            with torch.no_grad(), full_precision(self.device), half_products(self.device, self.model.input_dtype):
                return self.module(**arguments, return_dict=True)
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, _ReachedError):
                raise
            raise InputError(
                f"{self.name}: does not run on a prompt's tokens: {cause_of(error)} Check that it is a model of text, "
                "and that --tokenizer is its own."
            ) from error


def _wanted(states: Tensor, batch: Sequence[Query], skipped: int) -> Tensor:
    rows = zip(states, batch, strict=True)
    return torch.cat([row[each.start - skipped : len(each.tokens) - skipped] for row, each in rows])


def _repeated(past: Any, rows: int) -> Any:
    """A copy, since a forward pass adds to it."""
    if isinstance(past, tuple):  # as transformers 4 keeps it
        return tuple(tuple(each.expand(rows, *each.shape[1:]) for each in layer) for layer in past)
    past = copy.deepcopy(past)
    past.batch_repeat_interleave(rows)
    return past
