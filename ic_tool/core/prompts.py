"""A prompt and its answers, as the user writes them. Free of torch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ic_tool.core.errors import InputError

ANSWER = "answer"  # in the hypothesis of an NLI model, the field that each answer fills
HOW_TO_PROMPT = (
    "is a language model, so it needs a prompt and the answers to choose from, as in "
    "--prompt 'Review: {sentence}\\nSentiment:' --answers negative,positive, where {sentence} is a column of a table."
)
_PART = re.compile(r"\{\{|\}\}|\\[nt\\]|\{([^{}\n]+)\}")
_ESCAPES = {"{{": "{", "}}": "}", "\\n": "\n", "\\t": "\t", "\\\\": "\\"}


def fields_of(template: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(found[1].strip() for found in _PART.finditer(template) if found[1]))


def filled(template: str, cells: Mapping[str, str]) -> str:
    """In one pass, so that a brace or a backslash in a cell stays text."""
    return _PART.sub(lambda found: cells[found[1].strip()] if found[1] else _ESCAPES[found[0]], template)


@dataclass(frozen=True)
class Prompt:
    template: str
    answers: tuple[str, ...]  # templates too
    chat: bool = False

    @property
    def is_hypothesis(self) -> bool:
        """For an NLI model, which gets the row's text as its premise."""
        return ANSWER in fields_of(self.template)

    @property
    def own_columns(self) -> tuple[str, ...]:
        return tuple(name for name in fields_of(self.template) if name != ANSWER)

    @property
    def answer_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for each in self.answers for name in fields_of(each)))

    @property
    def is_unordered(self) -> bool:
        """Every answer is the row's own, and the prompt lists none, so no place among them can be favoured."""
        return all(map(fields_of, self.answers)) and not {*self.answer_columns} & {*self.own_columns}

    @property
    def columns(self) -> tuple[str, ...]:
        """In the order in which a source gives their cells, after any premise."""
        return tuple(dict.fromkeys((*self.own_columns, *self.answer_columns)))

    @property
    def names(self) -> tuple[str, ...]:
        """Of the answers. One that is a column is named after it."""
        return tuple(filled(each, {name: name for name in fields_of(each)}) for each in self.answers)

    @property
    def wording(self) -> tuple[object, ...]:
        """What the model reads, whatever the columns are called."""
        places = {name: f"\0{place}" for place, name in enumerate(self.columns)} | {ANSWER: "\0"}
        return self.chat, *(filled(each, places) for each in (self.template, *self.answers))

    @property
    def as_flags(self) -> str:
        return f"--prompt '{self.template}' --answers '{','.join(self.answers)}'" + " --chat" * self.chat

    def answers_in(self, cells: Mapping[str, str]) -> list[str | None]:
        """None for an answer that this row does not have."""
        return [
            filled(each, cells).strip() if all(cells[name].strip() for name in fields_of(each)) else None
            for each in self.answers
        ]


def checked_prompt(template: str | None, answers: tuple[str, ...] | None, chat: bool) -> Prompt | None:
    if not template:
        if answers or chat:
            raise InputError(f"--{'answers' if answers else 'chat'}: needs a prompt. Add --prompt, or leave it out.")
        return None
    if len(answers or ()) < 2:
        raise InputError("--prompt: needs two answers or more to choose from, as in --answers negative,positive.")
    return Prompt(template, answers or (), chat)
