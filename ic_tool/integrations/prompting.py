"""From a row's cells to the tokens of its prompt and of its answers. Nothing is ever cut."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from ic_tool.backends.language.tokens import ANSWERS, PROMPT, Tokens, packed, packed_by_answer, shared_start
from ic_tool.core.errors import InputError, RowError, first_line
from ic_tool.core.preprocessing import Key, Texts, Tokenizer
from ic_tool.core.prompts import ANSWER, Prompt, filled

_STAND_INS = ("A", "the film", "1", "“?")  # for a row's cells, to see what all rows share
_MARK = "Zq"


@dataclass(frozen=True)
class Asked:
    prompt: Tokens
    answers: tuple[Tokens, ...]  # empty for one that the row does not have


@dataclass(frozen=True)
class PromptEncoder:
    name: str  # of the model
    plain: Tokenizer
    prompt: Prompt
    has_encoder: bool

    @property
    def tokenizer(self) -> Tokenizer:
        # A chat template may hold today's date.
        return _prompted(self.plain, self.encode, (self.prompt.wording, self._text(self._stand_in(_MARK))))

    def encode(self, texts: Texts) -> dict[Key, Tensor]:
        rows, firsts = self.asked(texts), self.first_tokens
        for place, row in enumerate(rows):
            if firsts and tuple(each[0] for each in row.answers) != firsts:
                raise RowError(
                    place,
                    "its text runs into the answers, which then start with other tokens than in other rows. End the "
                    'prompt with words of its own, such as "Answer:".',
                )
        answers = [[each[:1] if firsts else each for each in row.answers] for row in rows]
        return {PROMPT: packed([row.prompt for row in rows]), ANSWERS: packed_by_answer(answers)}

    def asked(self, texts: Texts) -> list[Asked]:
        rows, firsts = [], self.first_tokens
        for place, cells in enumerate(_cells(self.prompt, texts)):
            answers = _answers_of(self.prompt, cells, place)
            rows.append(row := self._asked(cells, answers))
            if fault := self._fault(row, answers):
                raise RowError(place, fault)
            rest = 0 if firsts else max(map(len, row.answers)) - 1
            if (length := len(row.prompt) + rest * (not self.has_encoder)) > self.plain.max_length:
                raise RowError(place, _too_long(self.name, length, self.plain.max_length))
        return rows

    @cached_property
    def fixed_answers(self) -> tuple[Tokens, ...]:
        """Empty if they differ by row."""
        if self.prompt.answer_columns:
            return ()
        row = self._asked(self._stand_in(_STAND_INS[1]), self.prompt.names)
        if fault := self._fault(row, self.prompt.names):
            raise InputError(f"--answers: {fault}")
        return row.answers

    @cached_property
    def first_tokens(self) -> Tokens:
        """Empty unless they tell the answers apart."""
        firsts = tuple(each[0] for each in self.fixed_answers)
        return firsts if len(set(firsts)) == len(firsts) else ()

    @property
    def prefix(self) -> Tokens:
        """That the prompts share. Its last token is left out, since it may merge with a row's first."""
        return shared_start([self._tokens([self._text(self._stand_in(each))])[0] for each in _STAND_INS])[:-1]

    @cached_property
    def leading(self) -> Tokens:
        """The special tokens before any text. Those after it would end the text before its answer."""
        bare, whole = (self._library(_MARK, add_special_tokens=each)["input_ids"] for each in (False, True))
        return tuple(whole[: next((at for at in range(len(whole)) if whole[at : at + len(bare)] == bare), 0)])

    def spelt(self, tokens: Sequence[int]) -> str:
        return spelt(self.plain, tokens)

    @property
    def _library(self) -> Any:
        return self.plain.library

    def _asked(self, cells: Mapping[str, str], answers: Sequence[str | None]) -> Asked:
        text, given = self._text(cells), [each for each in answers if each]
        if self.has_encoder:
            prompt = tuple(self._library(text, add_special_tokens=not self.prompt.chat, verbose=False)["input_ids"])
            own = [tuple(each) for each in self._library(text_target=given, add_special_tokens=False)["input_ids"]]
        else:
            prompt, *wholes = self._tokens([text, *(text + self._space + each for each in given)])
            if any(each[: len(prompt)] != prompt for each in wholes):  # as two line breaks are, once a word follows
                prompt = shared_start([each[:-1] for each in wholes])
            own = [each[len(prompt) :] for each in wholes]
        found = iter(own)
        return Asked(prompt, tuple(next(found) if each else () for each in answers))

    def _fault(self, row: Asked, answers: Sequence[str | None]) -> str | None:
        if not row.prompt:
            return "the prompt has no tokens of its own before the answers. Add some words to it."
        seen: dict[Tokens, str] = {}
        for tokens, text in ((tokens, text) for tokens, text in zip(row.answers, answers, strict=True) if text):
            if not tokens or (self.plain.unknown_id in tokens and not self.prompt.answer_columns):
                return f'the tokenizer of {self.name} does not know "{text:.60}". Choose another answer.'
            if tokens in seen:
                return (
                    f'the answers "{seen[tokens]:.60}" and "{text:.60}" have the same tokens, so {self.name} cannot '
                    "tell them apart. Reword or remove one."
                )
            seen[tokens] = text
        return None

    def _tokens(self, texts: list[str]) -> list[Tokens]:
        leading = () if self.prompt.chat else self.leading  # a template writes its own
        return [
            (*leading, *each) for each in self._library(texts, add_special_tokens=False, verbose=False)["input_ids"]
        ]

    def _stand_in(self, text: str) -> dict[str, str]:
        return dict.fromkeys(self.prompt.columns, text)

    def _text(self, cells: Mapping[str, str]) -> str:
        text = filled(self.prompt.template, cells).rstrip(" ")
        return self._in_chat(text) if self.prompt.chat else text

    def _in_chat(self, *turns: str) -> str:
        messages = [{"role": role, "content": text} for role, text in zip(("user", "assistant"), turns, strict=False)]
        try:
            return str(self._library.apply_chat_template(messages, tokenize=False, add_generation_prompt=not turns[1:]))
        except Exception as error:  # a template may raise anything
            cause = f"that fails ({first_line(error)})" if self._library.chat_template else "it has none"
            raise InputError(f"--chat: uses the chat template of {self.name}, and {cause}. Leave it out.") from error

    @cached_property
    def _space(self) -> str:
        """Between a prompt and its answer. A chat template has its own."""
        text = self._text(self._stand_in(_MARK))
        with suppress(InputError):
            whole = self._in_chat(filled(self.prompt.template, self._stand_in(_MARK)).rstrip(" "), _MARK)
            for space in ("", " ") * self.prompt.chat:
                if whole.startswith(text + space + _MARK):
                    return space
        return "" if text[-1:].isspace() else " "


@dataclass(frozen=True)
class PairEncoder:
    """For an NLI model: the row's text, and the prompt with each answer in it."""

    name: str
    plain: Tokenizer
    prompt: Prompt

    @property
    def tokenizer(self) -> Tokenizer:
        return _prompted(self.plain, self.encode, self.prompt.wording)

    def encode(self, texts: Texts) -> dict[Key, Tensor]:
        columns: dict[Key, list[list[list[int]]]] = {}
        for place, (premise, cells) in enumerate(zip(texts[0], _cells(self.prompt, texts), strict=True)):
            answers = _answers_of(self.prompt, cells, place)
            given = [filled(self.prompt.template, {**cells, ANSWER: each}) for each in answers if each]
            pairs = self.plain.library([premise] * len(given), given, verbose=False)
            if (length := max(map(len, pairs["input_ids"]))) > self.plain.max_length:
                raise RowError(place, _too_long(self.name, length, self.plain.max_length))
            if len({tuple(each) for each in pairs["input_ids"]}) < len(given):
                raise RowError(place, f"two answers have the same tokens, so {self.name} cannot tell them apart.")
            for key, own in pairs.items():
                found = iter(own)
                columns.setdefault(key, []).append([next(found) if each else [] for each in answers])
        return {key: packed_by_answer(rows) for key, rows in columns.items()}


def spelt(tokenizer: Tokenizer, tokens: Sequence[int]) -> str:
    """As the vocabulary spells them, with a bar between two."""
    return "|".join(map(str, tokenizer.library.convert_ids_to_tokens(list(tokens))))


def _prompted(plain: Tokenizer, encode: Any, wording: object) -> Tokenizer:
    digest = hashlib.sha256(repr((plain.digest, wording)).encode()).hexdigest()
    return replace(plain, encode=encode, count_cut=lambda _: 0, digest=digest)


def _cells(prompt: Prompt, texts: Texts) -> Iterator[dict[str, str]]:
    for row in zip(*texts, strict=True):
        yield dict(zip(prompt.columns, map(str, row[prompt.is_hypothesis :]), strict=True))


def _answers_of(prompt: Prompt, cells: Mapping[str, str], place: int) -> list[str | None]:
    answers = prompt.answers_in(cells)
    if sum(map(bool, answers)) < 2:
        raise RowError(place, "has fewer than two answers. Fill them in, or remove the row.")
    return answers


def _too_long(name: str, length: int, most: int) -> str:
    return (
        f"its prompt takes {length:,} tokens, and {name} is given at most {most:,}. A prompt is never cut: shorten "
        "the text as production does, or raise --max-length if the model takes more."
    )
