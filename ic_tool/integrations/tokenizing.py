"""A model's tokenizer: its own, or the one that the user names."""

import hashlib
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ic_tool.backends.torch.model import Model
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import FIRST_PIECES, TOKEN_COUNTS, Key, Texts, TextSettings, Tokenizer
from ic_tool.core.user_code import import_extra
from ic_tool.integrations.transformers_folder import quietly

_FILES = ("tokenizer.json", "vocab*", "merges.txt", "*.model")
_NO_LIMIT = 2**20


def has_tokenizer(folder: Path) -> bool:
    """Without these files transformers would make an empty vocabulary."""
    return any(file.is_file() for pattern in _FILES for file in folder.glob(pattern))


def load_tokenizer(model: Model, settings: TextSettings, by_word: bool = False) -> Tokenizer:
    """With `by_word`, each text is a list of words."""
    name, limits = model.checkpoint.path, model.text_limits
    source = settings.tokenizer or str(limits.home or name)
    if not (has_tokenizer(Path(source)) if Path(source).exists() else settings.tokenizer):
        raise InputError(
            f"{source}: has no tokenizer, and the data is text. Name the one that production uses with "
            "--tokenizer NAME_OR_FOLDER, or give token ids as arrays."
        )
    transformers = import_extra("transformers", f"the tokenizer {source}")
    with quietly(transformers, source, "Give --tokenizer a folder or a hub name that AutoTokenizer can load."):
        load = partial(transformers.AutoTokenizer.from_pretrained, source, trust_remote_code=limits.trusted)
        tokenizer = load()
        if by_word and getattr(tokenizer, "add_prefix_space", None) is False:  # or the words would be run together
            tokenizer = load(add_prefix_space=True)
    if by_word and not tokenizer.is_fast:
        raise InputError(
            f"{source}: cannot say which tokens make a word. Give token ids as arrays, with -100 for later pieces."
        )
    longest = limits.fixed_length or limits.longest or _NO_LIMIT
    length = settings.max_length or min(tokenizer.model_max_length, longest)
    least = tokenizer.num_special_tokens_to_add(pair=True) + 1
    if not least <= length <= longest:
        raise InputError(f"--max-length {length}: {name} takes from {least} to {longest:,} tokens. Give production's.")
    if limits.vocabulary and tokenizer.vocab_size > limits.vocabulary:
        raise InputError(
            f"{source}: has {tokenizer.vocab_size:,} tokens, but {name} knows {limits.vocabulary:,}. "
            "Give --tokenizer the one that the model was trained with."
        )
    filler = next(each for each in (limits.pad_id, tokenizer.pad_token_id, 0) if each is not None)

    def encode(texts: Texts) -> dict[Key, Tensor]:
        tokens = _tokenize(tokenizer, texts, length)
        counts = torch.tensor([len(row) for row in tokens["input_ids"]])
        width, left = (
            limits.fixed_length or int(counts.max()),
            bool(limits.fixed_length) and tokenizer.padding_side == "left",
        )
        batch: dict[Key, Tensor] = {
            key: _padded(rows, width, filler if key == "input_ids" else 0, left) for key, rows in tokens.items()
        }
        if by_word:
            pieces = [
                _first_pieces(tokens.word_ids(row), len(words), width if left else 0)
                for row, words in enumerate(texts[0])
            ]
            batch[FIRST_PIECES] = _padded(pieces, max(map(len, pieces)), -1, left=False)
        return batch if limits.fixed_length else {**batch, TOKEN_COUNTS: counts}

    def count_cut(texts: Texts) -> int:
        return sum(len(row) > length for row in _tokenize(tokenizer, texts, length + 1)["input_ids"])

    unknown = None if tokenizer.unk_token_id == tokenizer.eos_token_id else tokenizer.unk_token_id
    return Tokenizer(
        encode, count_cut, settings.tokenizer, length, _digest(tokenizer, length, transformers.__version__), unknown
    )


def _tokenize(tokenizer: Any, texts: Texts, length: int) -> Any:
    by_word = {"is_split_into_words": True} if isinstance(texts[0][0], list) else {}
    return tokenizer(*map(list, texts), padding=False, truncation=True, max_length=length, **by_word)


def _first_pieces(owners: Sequence[int | None], words: int, padded_to: int) -> list[int]:
    """`padded_to` is the width of rows that are padded on the left."""
    firsts = {word: place for place, word in reversed(list(enumerate(owners, max(0, padded_to - len(owners)))))}
    return [firsts.get(word, -1) for word in range(words)]


def _padded(rows: Sequence[list[int]], width: int, filler: int, left: bool) -> Tensor:
    gaps = ([filler] * (width - len(row)) for row in rows)
    return torch.tensor([gap + row if left else row + gap for row, gap in zip(rows, gaps, strict=True)])


def _digest(tokenizer: Any, length: int, version: str) -> str:
    """Of what the tokenizer does, wherever it was loaded from."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    options = {key: each for key, each in tokenizer.init_kwargs.items() if isinstance(each, bool | int)}
    content = backend.to_str() if backend else json.dumps(tokenizer.get_vocab(), sort_keys=True)
    sides = tokenizer.truncation_side, tokenizer.padding_side, tokenizer.model_input_names
    return hashlib.sha256(
        repr((version, type(tokenizer).__name__, length, sides, options, content)).encode()
    ).hexdigest()
