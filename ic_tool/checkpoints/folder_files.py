"""Which files of a folder belong to its model. The rest may be private, and a calibrated copy goes without them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from ic_tool.core.hub_names import hub_name_of

# What transformers, timm, peft and sentence-transformers read beside the weights.
DESCRIPTIONS = (
    *("config.json", "config_sentence_transformers.json", "modules.json", "*.index.json"),
    *(f"{part}_config.json" for part in ("adapter", "generation", "*processor", "sentence_*")),
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "chat_template.*", "merges.txt"),
    *("vocab.*", "*[-_]vocab.*", "vocab-*.json", "tokenizer*.model", "spiece*.model", "sentencepiece*.model"),
    *("spm*.model", "*.bpe.model", "*.spm", "*.tiktoken", "bpe.codes", "dict.txt", "tekken.json", "normalizer.json"),
    *("emoji.json", "*.tokenizer", "byte_maps.json", "word_pronunciation.json", "word_shape.json"),
    *("label*.json", "label*.txt", "class*.json", "class*.txt"),
)
PAPERS = tuple(stem + end for stem in ("README", "LICEN[CS]E", "NOTICE", "USE_POLICY") for end in ("", "[.-]*"))
_RELATIVE_IMPORT = re.compile(r"^\s*(?:from|import)\s+\.(\w+)", re.MULTILINE)


def is_description(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in DESCRIPTIONS)


def described_by(folder: Path) -> list[Path]:
    """The model's files, but for its weights."""
    files = [each for each in sorted(folder.iterdir()) if each.is_file() and not each.name.startswith(".")]
    found = [each for each in files if is_description(each.name)]
    # No loader needs a paper, so a link to one elsewhere is not followed.
    own = [each for each in files if hub_name_of(folder) or each.resolve().parent == folder.resolve()]
    found += [each for each in own if any(fnmatch(each.name.upper(), pattern) for pattern in PAPERS)]
    found += sorted((folder / "additional_chat_templates").glob("*.jinja"))
    return [*dict.fromkeys([*found, *_code(folder, found)])]


def _code(folder: Path, descriptions: list[Path]) -> list[Path]:
    """The modules that a configuration's "auto_map" names, and those that they import."""
    names = [name for each in descriptions if each.name.endswith("config.json") for name in _mapped_modules(each)]
    for name in names:
        with suppress(OSError):
            imported = _RELATIVE_IMPORT.findall((folder / f"{name}.py").read_text("utf-8", "replace"))
            names += [each for each in dict.fromkeys(imported) if each not in names]
    return [path for name in names if (path := folder / f"{name}.py").is_file()]


def _mapped_modules(configuration: Path) -> Iterator[str]:
    with suppress(OSError, ValueError, AttributeError):  # whoever loads it says what is wrong
        yield from re.findall(r'"(\w+)\.\w+"', json.dumps(json.loads(configuration.read_bytes()).get("auto_map")))
