"""Which splits of a saved `DatasetDict` are the training, the validation and the test set."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ic_tool.core.choices import Split
from ic_tool.core.deployment import ALWAYS_IGNORED
from ic_tool.core.errors import InputError, first_line, listing
from ic_tool.core.messages import Messages
from ic_tool.data.source import DATASET_DICT
from ic_tool.data.sources.class_folders import SPLIT_NAMES
from ic_tool.data.tables.arrow_files import read_saved_dataset
from ic_tool.data.tables.roles import USUAL_TARGETS
from ic_tool.data.tables.table import holds_lists
from ic_tool.data.tables.word_lists import USUAL_TAGS
from ic_tool.tasks.labels import NO_CLASS_LABEL

_SPLITS = {**SPLIT_NAMES, "dev": Split.VALIDATION, "eval": Split.VALIDATION}
_LIKE_TRAINING = "matched"  # MNLI's rows from the genres of its training set


def saved_splits(
    folder: Path, targets: Sequence[str] | None, named: Mapping[Split, Path], messages: Messages
) -> dict[Split, Path]:
    """Apart from those that a spec has `named` itself."""
    taken = {path.resolve() for path in named.values()}
    names = [name for name in _names(folder) if (folder / name).resolve() not in taken]
    found: dict[Split, list[str]] = defaultdict(list)
    blank: list[str] = []
    for name in names:
        split = _SPLITS.get(_parts(name)[0])
        if split and split not in named:
            is_blank = split is not Split.TRAIN and _has_no_labels(folder / name, targets)
            (blank if is_blank else found[split]).append(name)
    chosen = {split: _choose(folder, split, own) for split, own in found.items()}
    if not chosen and not named:
        cause = f"has no labels in {listing(blank)}" if blank else f"has the splits {listing(names)}"
        raise InputError(f"{folder}: {cause}. Give the folder of one with labels, or name each split's in a spec.")
    if blank:
        messages.note(f"{folder}: left out {listing(blank)}, in which no row has a label.")
    if renamed := [f"{name} is the {split} set" for split, name in chosen.items() if len(_parts(name)) > 1]:
        messages.note(f"{folder}: {listing(renamed)}.")
    if others := [name for name in names if name not in (*blank, *chosen.values())]:
        messages.note(f"{folder}: not used: {listing(others)}. To use one, give its folder, here or in a spec.")
    return {split: folder / name for split, name in chosen.items()}


def _names(folder: Path) -> list[str]:
    """An earlier save may have left other folders."""
    try:
        return [Path(name).name for name in json.loads((folder / DATASET_DICT).read_bytes())["splits"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / DATASET_DICT}: cannot be read ({first_line(error)}). Save it again with save_to_disk."
        ) from error


def _parts(name: str) -> list[str]:
    return re.split(r"[_.-]", name.lower())


def _choose(folder: Path, split: Split, names: Sequence[str]) -> str:
    plain, matched = ([name for name in names if _parts(name)[1:] == rest] for rest in ([], [_LIKE_TRAINING]))
    if len(best := plain or matched or names) > 1:
        raise InputError(
            f"{folder}: {listing(best)} could each be the {split} set. Give the folder of one, or name it in a spec, "
            f"as `{split}: {folder / best[0]}`."
        )
    return best[0]


def _has_no_labels(path: Path, targets: Sequence[str] | None) -> bool:
    """As a benchmark's test set, where each is -1."""
    table = read_saved_dataset(path)
    columns = [table.cells(name) for name in targets or (*USUAL_TARGETS, *USUAL_TAGS) if table.has(name)]
    return bool(columns) and all(map(_is_blank, columns))


def _is_blank(column: pa.ChunkedArray) -> bool:
    cells = (each.as_py() for each in (pc.list_flatten(column) if holds_lists(column) else column))
    return all(cell in (None, "", NO_CLASS_LABEL, ALWAYS_IGNORED) or cell != cell for cell in cells)
