"""CoNLL files: a word on each line, with its tags beside it, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Doubt, Messages
from ic_tool.data.spec import TableSpec
from ic_tool.data.tables.table import DataTable, positional_names
from ic_tool.tasks.labels import fold

_TAG = re.compile(r"O|[BIESLUM]-\S+", re.IGNORECASE)
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")  # 1-2 is CoNLL-U's line for a contraction, and 1.1 for a word left out
_COLUMN_NAMES = re.compile(r"\s*#\s*global\.columns\s*=(.*)")  # CoNLL-U Plus
_CONLLU = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_NEW_DOCUMENT = "-DOCSTART-"
_MOST = 0.9  # of a column's cells


class _Line(NamedTuple):
    number: int
    cells: list[str]
    text: str


def looks_like_conll(text: str) -> bool:
    """For a file whose name does not say so."""
    sentences = _sentences(text[:20_000])[:-1]
    rows = [line.cells for sentence in sentences for line in sentence]
    return len(sentences) > 1 and len(rows) > 2 * len(sentences) and bool(_tag_columns(rows))


def read_conll(path: Path, text: str, spec: TableSpec, classes: Sequence[str], messages: Messages) -> DataTable:
    if not (sentences := _sentences(text)):
        raise InputError(f"{path}: is empty. Check that it was saved whole.")
    width = _width(path, [line for sentence in sentences for line in sentence])
    is_numbered = width > 2 and all(map(_counts_its_words, sentences))
    if is_numbered:
        sentences = [own for each in sentences if (own := [line for line in each if line.cells[0].isdecimal()])]
    declared = _COLUMN_NAMES.match(text)
    known = declared[1].upper().split() if declared else _CONLLU if is_numbered else ()
    known = known if len(known) == width else ()
    words = known.index("FORM") if "FORM" in known else int(is_numbered)
    rows = [line.cells for sentence in sentences for line in sentence]
    fitting = [place for place in _columns_of(classes, rows) if place > words]
    likely = [known.index("UPOS")] if "UPOS" in known else [width - 1]
    tags = (fitting or [place for place in _tag_columns(rows) if place != words] or likely)[-1]
    if len({tuple(row[place] for row in rows) for place in fitting}) > 1 and not spec.target:
        messages.doubt(
            Doubt.LABELS,
            f"{path}: columns {listing([place + 1 for place in fitting])} each hold the model's tags, and the last is "
            f"taken. Name the true ones, as in --target column{fitting[0] + 1}.",
        )
    elif width > 2 and not spec.target:
        messages.note(
            f"{path}: the words are taken from column {words + 1} and the tags from column {tags + 1}. To change that, "
            "pass --text column1 or --target column3."
        )
    names = [*(known or positional_names(width))]
    names[words], names[tags] = "tokens", "ner_tags"
    columns = [[[line.cells[place] for line in sentence] for sentence in sentences] for place in range(width)]
    aliases = {name: place for place, name in enumerate(known)}
    starts = np.array([sentence[0].number for sentence in sentences])
    return DataTable(str(path), tuple(names), [pa.chunked_array([each]) for each in columns], starts, aliases=aliases)


def _sentences(text: str) -> list[list[_Line]]:
    blocks = list(_blocks(text))
    plain = [line.cells for block in blocks for line in block if not line.text.startswith("#")]
    widths, tags = Counter(map(len, plain)), {cells[-1] for cells in plain}
    width = max(widths, key=widths.__getitem__, default=0)

    def is_comment(line: _Line) -> bool:
        """A sentence may also start with the word "#", or with a hashtag."""
        if not line.text.startswith("#"):
            return False
        if len(line.cells) != width or " = " in line.text or " " in line.cells[0]:
            return True
        return "\t" not in line.text and line.cells[-1] not in tags and not _TAG.fullmatch(line.cells[-1])

    starts = (next((at for at, line in enumerate(block) if not is_comment(line)), len(block)) for block in blocks)
    return [block[start:] for block, start in zip(blocks, starts, strict=True) if start < len(block)]


def _blocks(text: str) -> Iterator[list[_Line]]:
    block: list[_Line] = []
    for number, written in enumerate([*text.split("\n"), ""], 1):
        line = written.strip()
        cells = [cell.strip() for cell in line.split("\t")] if "\t" in line else line.split()
        if cells and _NEW_DOCUMENT not in cells[:2]:
            block.append(_Line(number, cells, line))
        elif block:
            yield block
            block = []


def _width(path: Path, lines: Sequence[_Line]) -> int:
    width = int(np.bincount([len(line.cells) for line in lines]).argmax())
    for line in lines:
        if len(line.cells) > width > 1:
            raise InputError(
                f"{path}, line {line.number}: has {len(line.cells)} columns, and other lines have {width}. If a word "
                "holds a space, put tabs between the columns."
            )
        if len(line.cells) < max(width, 2):
            raise InputError(
                f"{path}, line {line.number}: has {len(line.cells)} of the {max(width, 2)} columns that each word "
                "needs. Give each word a line of its own, with its tag."
            )
    return width


def _counts_its_words(sentence: Sequence[_Line]) -> bool:
    return all(_WORD_NUMBER.fullmatch(line.cells[0]) for line in sentence)


def _tag_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    """Those that hold tags such as B-PER."""
    counts = Counter(place for row in rows for place, cell in enumerate(row) if place and _TAG.fullmatch(cell))
    return sorted(place for place, count in counts.items() if count > _MOST * len(rows))


def _columns_of(classes: Sequence[str], rows: Sequence[Sequence[str]]) -> list[int]:
    """Those that hold a model's tags, in any scheme. O and numbers show nothing: other columns have them too."""
    kinds, found = {_kind(name) for name in classes if not name.isdecimal()}, []
    for place in range(len(rows[0]) if kinds else 0):
        counts = {cell: count for cell, count in Counter(row[place] for row in rows).items() if fold(cell) != "o"}
        if sum(count for cell, count in counts.items() if _kind(cell) in kinds) > _MOST * sum(counts.values()):
            found.append(place)
    return found


def _kind(tag: str) -> str:
    return fold(tag[2:] if _TAG.fullmatch(tag) else tag)
