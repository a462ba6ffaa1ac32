"""A model's tokenizer: its own, or the one that the user names."""

import hashlib
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ic_tool.backends.torch.model import Model
from ic_tool.checkpoints.folder import read_json
from ic_tool.core.errors import InputError, first_line
from ic_tool.core.preprocessing import FIRST_PIECES, TOKEN_COUNTS, Key, Texts, TextSettings, Tokenizer
from ic_tool.core.user_code import import_extra
from ic_tool.integrations.transformers_folder import quietly

_FILES = ("tokenizer.json", "tekken.json", "*vocab*", "merges.txt", "*.model", "*.tiktoken")
_OF_CHARACTERS = ("ByT5Tokenizer", "CanineTokenizer", "PerceiverTokenizer")  # these need no file
_NO_LIMIT = 2**20


def has_tokenizer(folder: Path) -> bool:
    """Without these files transformers would make an empty vocabulary."""
    if any(file.is_file() for pattern in _FILES for file in folder.glob(pattern)):
        return True
    settings = folder / "tokenizer_config.json"
    return settings.is_file() and read_json(settings).get("tokenizer_class") in _OF_CHARACTERS


def load_tokenizer(model: Model, settings: TextSettings, by_word: bool = False) -> Tokenizer:
    """With `by_word`, each text is a list of words. They get the tokens of running text, as in a pipeline."""
    name, limits = model.checkpoint.path, model.text_limits
    source = settings.tokenizer or str(limits.home or name)
    if not (has_tokenizer(Path(source)) if Path(source).exists() else settings.tokenizer):
        raise InputError(
            f"{source}: has no tokenizer, and the data is text. Name the one that production uses with "
            "--tokenizer NAME_OR_FOLDER, or give token ids as arrays."
        )
    transformers = import_extra("transformers", f"the tokenizer {source}")
    place, _, revision = (source, "", "") if Path(source).exists() else source.partition("@")
    with quietly(transformers, source, "Give --tokenizer a folder or a hub name that AutoTokenizer can load."):
        load = transformers.AutoTokenizer.from_pretrained
        tokenizer = load(place, trust_remote_code=limits.trusted, **{"revision": revision} if revision else {})
        least = tokenizer.num_special_tokens_to_add(pair=True) + 1
    longest = limits.fixed_length or limits.longest or _NO_LIMIT
    own = int(tokenizer.model_max_length) if tokenizer.model_max_length < _NO_LIMIT else limits.usual or _NO_LIMIT
    length = settings.max_length or min(own, longest)
    if not least <= length <= longest:
        raise InputError(f"--max-length {length}: {name} takes from {least} to {longest:,} tokens. Give production's.")
    if limits.vocabulary and tokenizer.vocab_size > limits.vocabulary:
        raise InputError(
            f"{source}: has {tokenizer.vocab_size:,} tokens, but {name} knows {limits.vocabulary:,}. "
            "Give --tokenizer the one that the model was trained with."
        )
    filler = next(each for each in (limits.pad_id, tokenizer.pad_token_id, 0) if each is not None)
    encoder = _Encoder(tokenizer, source, length, limits.fixed_length, filler, by_word)
    unknown = None if tokenizer.unk_token_id == tokenizer.eos_token_id else tokenizer.unk_token_id
    result = Tokenizer(
        encoder.encode,
        encoder.count_cut,
        settings.tokenizer,
        length,
        _digest(tokenizer, length),
        unknown,
        library=tokenizer,
    )
    if not (by_word and _runs_words_together(tokenizer)):
        return result
    unspaced = replace(result, encode=replace(encoder, as_list=True).encode, digest=f"{result.digest} as a list")
    return replace(result, run_together=unspaced)


@dataclass(frozen=True)
class _Encoder:
    tokenizer: Any
    source: str
    length: int
    fixed_length: int | None
    filler: int
    by_word: bool
    as_list: bool = False  # words go to the tokenizer under is_split_into_words

    def encode(self, texts: Texts) -> dict[Key, Tensor]:
        tokens = self._tokenize(texts, self.length)
        counts = torch.tensor([len(row) for row in tokens["input_ids"]])
        width = self.fixed_length or int(counts.max())
        left = bool(self.fixed_length) and self.tokenizer.padding_side == "left"
        batch: dict[Key, Tensor] = {
            key: _padded(rows, width, self.filler if key == "input_ids" else 0, left)
            for key, rows in tokens.items()
            if key != "special_tokens_mask"
        }
        if self.by_word:
            pieces = [
                _first_pieces(self._owners(tokens, row, words), len(words), width if left else 0)
                for row, words in enumerate(texts[0])
            ]
            batch[FIRST_PIECES] = _padded(pieces, max(map(len, pieces)), -1, left=False)
        return batch if self.fixed_length else {**batch, TOKEN_COUNTS: counts}

    def count_cut(self, texts: Texts) -> int:
        return sum(len(row) > self.length for row in self._tokenize(texts, self.length + 1)["input_ids"])

    def _tokenize(self, texts: Texts, length: int) -> Any:
        columns: list[list[Any]] = [*map(list, texts)]
        options = {"is_split_into_words": True} if self.as_list else {}
        if self.by_word and not self.as_list:
            columns, options = [[" ".join(words) for words in texts[0]]], {"return_special_tokens_mask": True}
        try:
            return self.tokenizer(*columns, padding=False, truncation=True, max_length=length, **options)
        except Exception as error:  # some want a table, a web page, or a box for each word
            raise InputError(
                f"{self.source}: its {type(self.tokenizer).__name__} does not take plain text ({first_line(error)}). "
                "Give its output as arrays, each under the name of the model's argument."
            ) from error

    def _owners(self, tokens: Any, row: int, words: Sequence[str]) -> Sequence[int | None]:
        """The word of each token. The space before a word belongs to it."""
        if self.as_list:
            return list(tokens.word_ids(row))
        is_added = tokens["special_tokens_mask"][row]
        if self.tokenizer.is_fast:
            ends = [end - 1 for end in accumulate(len(word) + 1 for word in words)]
            spans = tokens.encodings[row].offsets
            return [None if added else bisect_left(ends, end) for added, (_, end) in zip(is_added, spans, strict=True)]
        # It gives no offsets, so each word is tokenized again.
        pieces = [self.tokenizer.tokenize(" " * bool(place) + word) for place, word in enumerate(words)]
        if [piece for each in pieces for piece in each] != self.tokenizer.tokenize(" ".join(words)):
            raise InputError(
                f'{self.source}: cannot say which tokens make each word of "{" ".join(words):.60}". '
                "Give token ids as arrays, with -100 for later pieces."
            )
        owners = [place for place, each in enumerate(pieces) for _ in each]
        kept = iter(owners[-is_added.count(0) :] if self.tokenizer.truncation_side == "left" else owners)
        return [None if added else next(kept) for added in is_added]


def _runs_words_together(tokenizer: Any) -> bool:
    """As ModernBERT's does: in a list, no word gets the space that it has in a text."""
    with suppress(Exception):  # some refuse such a list
        listed = tokenizer([["a", "the", "a"]], is_split_into_words=True)
        return bool(listed.word_ids(0) and listed["input_ids"] != tokenizer(["a the a"])["input_ids"])
    return False


def _first_pieces(owners: Sequence[int | None], words: int, padded_to: int) -> list[int]:
    """`padded_to` is the width of rows that are padded on the left."""
    firsts = {word: place for place, word in reversed(list(enumerate(owners, max(0, padded_to - len(owners)))))}
    return [firsts.get(word, -1) for word in range(words)]


def _padded(rows: Sequence[list[Any]], width: int, filler: int, left: bool) -> Tensor:
    """Some tokenizers give several numbers for each token."""
    first = next((row[0] for row in rows if row), None)
    blank = [filler] * len(first) if isinstance(first, list) else filler
    gaps = ([blank] * (width - len(row)) for row in rows)
    return torch.tensor([gap + row if left else row + gap for row, gap in zip(rows, gaps, strict=True)])


def _digest(tokenizer: Any, length: int) -> str:
    """Of what the tokenizer does, wherever it was loaded from."""
    version = import_module("transformers").__version__
    options = {key: each for key, each in tokenizer.init_kwargs.items() if isinstance(each, bool | int)}
    try:
        content = tokenizer.backend_tokenizer.to_str()
    except Exception:  # it is written in Python, or has such a part
        vocabulary = {} if type(tokenizer).__name__ in _OF_CHARACTERS else tokenizer.get_vocab()
        content = repr((sorted(vocabulary.items()), [*getattr(tokenizer, "bpe_ranks", ())]))
    sides = tokenizer.truncation_side, tokenizer.padding_side, tokenizer.model_input_names
    return hashlib.sha256(
        repr((version, type(tokenizer).__name__, length, sides, options, content)).encode()
    ).hexdigest()
