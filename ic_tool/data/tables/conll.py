"""CoNLL files: a word on each line, with its tags beside it, and an empty line after each sentence."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ic_tool.core.errors import InputError
from ic_tool.core.messages import Messages
from ic_tool.data.spec import TableSpec
from ic_tool.data.tables.table import TEXT_LIMIT, DataTable, positional_names
from ic_tool.data.text_file import read_text

_TAG = re.compile(r"O|[BIESLU]-\S+", re.IGNORECASE)
_NO_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's lines for a contraction, or for a word that is left out
_TAGGED_SHARE = 0.9
Sentence = list[tuple[int, list[str]]]  # each word's line and cells


def looks_like_conll(text: str) -> bool:
    """For a file whose name does not say so."""
    sentences = list(_sentences(text[:20_000]))[:-1]
    cells = [row for sentence in sentences for _, row in sentence]
    return len(sentences) > 1 and len(cells) > 2 * len(sentences) and _tag_column(cells) is not None


def read_conll(path: Path, spec: TableSpec, wanted: Collection[str], messages: Messages) -> DataTable:
    sentences = list(_sentences(read_text(path, TEXT_LIMIT, spec.file_encoding, messages)))
    if not sentences:
        raise InputError(f"{path}: is empty. Check that it was saved whole.")
    lines = [each for sentence in sentences for each in sentence]
    width = int(np.bincount([len(cells) for _, cells in lines]).argmax())
    for line, cells in lines:
        if len(cells) != width or width < 2:
            raise InputError(
                f"{path}, line {line}: has {len(cells)} of the {max(width, 2)} columns that each word needs. "
                "Give each word a line of its own, with its tag."
            )
    words = int(width > 2 and all(sentence[0][1][0] in ("0", "1") for sentence in sentences))  # after their numbers
    if words:
        sentences = [[each for each in sentence if not _NO_WORD.fullmatch(each[1][0])] for sentence in sentences]
    tags = _tag_column([cells for _, cells in lines]) or (3 if words and width == 10 else width - 1)
    names = list(positional_names(width))
    if width > 2 and not set(names) & set(wanted):
        messages.note(
            f"{path}: the words are taken from column {words + 1} and the tags from column {tags + 1}. To change that, "
            "write `text: {column: column1, target: column3}` in a spec."
        )
    names[words], names[tags] = "tokens", "ner_tags"
    columns = [[[cells[place] for _, cells in sentence] for sentence in sentences] for place in range(width)]
    starts = np.array([sentence[0][0] for sentence in sentences])
    return DataTable(str(path), tuple(names), [pa.chunked_array([each]) for each in columns], starts)


def _sentences(text: str) -> Iterator[Sentence]:
    sentence: Sentence = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        cells = [cell.strip() for cell in line.strip().split("\t")] if "\t" in line.strip() else line.split()
        if not cells:
            yield from [sentence] * bool(sentence)
            sentence = []
        elif cells[0] != "-DOCSTART-" and (sentence or not _is_comment(line, cells)):
            sentence.append((number, cells))


def _is_comment(line: str, cells: Sequence[str]) -> bool:
    """A sentence may also start with the word "#", or with a hashtag."""
    return line.startswith("#") and "\t" not in line and (" = " in line or not _TAG.fullmatch(cells[-1]))


def _tag_column(rows: Sequence[Sequence[str]]) -> int | None:
    """The last that holds tags such as B-PER."""
    for place in range(max(map(len, rows), default=0) - 1, 0, -1):
        if sum(place < len(row) and _TAG.fullmatch(row[place]) is not None for row in rows) > _TAGGED_SHARE * len(rows):
            return place
    return None
