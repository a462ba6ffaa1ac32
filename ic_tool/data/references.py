"""From what `--data` or a spec names to the sources of each split."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from ic_tool.core.boxes import SAVE_DETECTIONS
from ic_tool.core.choices import Split
from ic_tool.core.deployment import Columns, RowColumns
from ic_tool.core.errors import InputError, first_line, listing, suggestion
from ic_tool.core.messages import Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.progress import Progress
from ic_tool.core.user_code import load_callable
from ic_tool.data.boxes.coco import CocoImages
from ic_tool.data.boxes.source import GIVE_BOXES
from ic_tool.data.boxes.user_boxes import UserBoxes
from ic_tool.data.source import CONLL_SUFFIXES, DATASET_DICT, DATASET_STATE, Source
from ic_tool.data.sources.array_files import ARRAY_READERS, open_arrays
from ic_tool.data.sources.arrays import ArraySource
from ic_tool.data.sources.class_folders import ClassFolders, split_folders
from ic_tool.data.sources.image_folder import entries
from ic_tool.data.sources.masked_images import MaskedImages, masked_folders
from ic_tool.data.sources.named_sets import NAMES, data_root, named_sources
from ic_tool.data.sources.user_dataset import UserDataset

if TYPE_CHECKING:
    from ic_tool.data.spec import Spec, SplitSpec

SPEC_SUFFIXES = (".yaml", ".yml")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".jsonl", ".ndjson", ".parquet", *CONLL_SUFFIXES)
_FILES: Mapping[tuple[str, ...], Callable[[Path, ModelFacts], Source | Path]] = {
    (*ARRAY_READERS,): lambda path, model: ArraySource(str(path), partial(open_arrays, path), model.signature),
    TABLE_SUFFIXES: lambda path, _: path,
}
_CODE = re.compile(r"(?P<file>.+\.py):\w+|[A-Za-z_][\w.]+:\w+")


@dataclass(frozen=True)
class Resolver:
    place: str
    folder: Path  # what paths are relative to
    progress: Progress
    messages: Messages
    model: ModelFacts
    stated: Columns  # by this run's flags
    columns: Columns = field(default_factory=Columns)  # those, over any that the model's calibration has recorded
    spec: "Spec | None" = None
    row_columns: RowColumns = field(default_factory=RowColumns)
    paths: list[Path] = field(default_factory=list)  # every file and folder that was named
    is_labelled: bool = True

    def sources(
        self, whole: str | None, by_split: "Mapping[Split, str | SplitSpec]", unlabeled: str | None = None
    ) -> tuple[dict[Split, Source], Source | None]:
        """`whole` may hold several splits; `by_split` adds to them or replaces them. `unlabeled` is no split."""
        found = self._whole(whole, by_split) if whole else {}
        for split, each in by_split.items():
            found[split] = self._one(each) if isinstance(each, str) else self._paired(each)
        tables = {split: each for split, each in found.items() if isinstance(each, Path)}
        self._check_table_settings(bool(tables))
        from_table = self._table_opener(tables) if tables else None

        def opened(source: Source | Path) -> Source:
            if isinstance(source, Path):
                if from_table is None:
                    raise InputError(f"{source}: is a table, and the labelled rows are not. Give both in one form.")
                return from_table(source)
            return source

        return {split: opened(each) for split, each in found.items()}, opened(
            self._one(unlabeled)
        ) if unlabeled else None

    def holds_splits(self, reference: str) -> bool:
        path = self._path(reference)
        return (
            reference.lower() in NAMES or (path / DATASET_DICT).is_file() or bool(path.is_dir() and split_folders(path))
        )

    def _whole(self, reference: str, by_split: "Mapping[Split, str | SplitSpec]") -> dict[Split, Source | Path]:
        path = self._path(reference)
        if self.model.finds_boxes and not _CODE.fullmatch(reference):
            raise InputError(f"{path}: is not all that a detector needs. {GIVE_BOXES}")
        if (path / DATASET_DICT).is_file():
            from ic_tool.data.tables.dataset_dict import saved_splits

            self.paths.append(path)
            named = {split: self._path(each) for split, each in by_split.items() if isinstance(each, str)}
            return dict(saved_splits(path, self._table_spec().table.target, named, self.messages))
        folders = split_folders(path) if path.is_dir() else {}
        if reference.lower() in NAMES and not folders:
            self.paths.append(data_root() / reference.lower())
            return dict(named_sources(reference.lower(), self.messages, self.progress))
        if folders:
            self.paths.append(path)
            return {split: self._folder(folder) for split, folder in folders.items()}
        return {Split.TEST: self._one(reference)}

    def _one(self, reference: str) -> Source | Path:
        """A path stands for a table: tables are opened together."""
        path = self._path(reference)
        if code := _CODE.fullmatch(reference):
            if code["file"]:
                self.paths.append(self._path(code["file"]))
            name = str(path) if code["file"] else reference
            if self.model.finds_boxes:
                return UserBoxes(name, lambda: load_callable(name).call(), self.messages)
            return UserDataset(name, self.model.signature, self.messages, self.progress)
        self.paths.append(path)
        if self.model.finds_boxes and path.exists():
            raise InputError(f"{path}: is not all that a detector needs. {GIVE_BOXES}")
        if path.is_dir():
            saved = [each.parent for each in sorted(path.glob(f"*/{DATASET_STATE}"))]
            if folders := saved if (path / DATASET_DICT).is_file() else [*split_folders(path).values()]:
                raise InputError(
                    f"{path}: holds the splits {listing([each.name for each in folders])}, not classes. In "
                    'the spec, name one of those folders, or name this one as "dataset".'
                )
            return self._folder(path)
        if not path.is_file():
            raise InputError(self._absence(reference, path))
        for suffixes, open_source in _FILES.items():
            if path.suffix.lower() in suffixes:
                return open_source(path, self.model)
        raise InputError(
            f"{path}: is no kind of data that ictool reads. Give class folders, arrays ({listing([*ARRAY_READERS])}), "
            f"a table ({listing(TABLE_SUFFIXES)}) or file.py:callable."
        )

    def _folder(self, path: Path) -> Source | Path:
        if (path / DATASET_STATE).is_file():
            return path
        if (parts := sorted(path.glob("*.parquet"))) and not any(each.is_dir() for each in entries(str(path))):
            raise InputError(
                f"{path}: is a folder of Parquet files ({listing([each.name for each in parts], 3)}), and a table "
                "is one file. Name one; or join a split's parts, as `pandas.read_parquet(parts).to_parquet(file)` does."
            )
        pair = masked_folders(path)
        return MaskedImages(*pair, self.messages) if pair else ClassFolders(path, self.messages)

    def _paired(self, split: "SplitSpec") -> Source:
        if not split.boxes:
            return self._masked(str(split.images), str(split.masks))
        self.require_detector()
        named = {key: self._path(each) for key in ("boxes", "images", "detections") if (each := getattr(split, key))}
        for key, path in named.items():
            if not (path.is_dir() if key == "images" else path.is_file()):
                raise InputError(
                    f'{path}: no such {"folder" if key == "images" else "file"}. Check "{key}" in {self.place}.'
                )
        self.paths.extend(named.values())
        return CocoImages(named["boxes"], named.get("images"), named.get("detections"), self.messages)

    def require_detector(self) -> None:
        if not self.model.finds_boxes:
            raise InputError(f"{self.place}: holds boxes, but no detector that ictool runs is given. {SAVE_DETECTIONS}")

    def _masked(self, *references: str) -> Source:
        images, masks = folders = [self._path(each) for each in references]
        for reference, folder in zip(references, folders, strict=True):
            if not folder.is_dir():
                raise InputError(self._absence(reference, folder))
        self.paths.extend(folders)
        return MaskedImages(images, masks, self.messages)

    def _path(self, reference: str) -> Path:
        written = reference.replace("\\", "/") if self.spec else reference  # a spec may come from Windows
        try:
            path = self.folder / Path(written).expanduser()
            path.exists()
        except (OSError, RuntimeError) as error:  # too long, forbidden, or an unknown user's home
            raise InputError(f"{reference:.200}: is not a usable path ({first_line(error):.60}). Check it.") from error
        return path

    def _absence(self, reference: str, path: Path) -> str:
        if reference.lower() in NAMES:
            return f'{self.place}: "{reference}" is a dataset with its own splits. Write `dataset: {reference}`.'
        known = [*NAMES]
        with suppress(OSError, ValueError):
            known += [each.name for each in islice(path.parent.iterdir(), 1000)]
        near = suggestion(path.name, known)
        remedy = near if near.startswith("Did") else f"Give a path, or a name: {listing(NAMES)}."
        where = f" Paths in {self.place} are relative to that file." if self.spec else ""
        return f"{path}: no such file or folder. {remedy}{where}"

    def _check_table_settings(self, has_tables: bool) -> None:
        if not has_tables:
            refuse_table_flags(self.place, self.stated)
        if self.spec and not has_tables:
            unused = sorted(self.spec.table.model_fields_set - {"target_scale", "target_transform"}) + ["text"] * bool(
                self.spec.text
            )
            if unused:
                raise InputError(f'{self.place}: "{unused[0]}" applies to tables, and no split is one. Remove it.')

    def _table_opener(self, paths: Mapping[Split, Path]) -> Callable[[Path], Source]:
        from ic_tool.data.sources.tables import TableSource
        from ic_tool.data.tables.recorded_encoding import as_recorded
        from ic_tool.data.tables.table_set import TableSet

        opened = partial(
            TableSet, self.place, paths=paths, model=self.model, messages=self.messages, is_labelled=self.is_labelled
        )
        spec, encoding = self._table_spec(), self.columns.encoding
        return partial(TableSource, as_recorded(spec, encoding, opened) if encoding else opened(spec))

    def _table_spec(self) -> "Spec":
        """With what flags and the model's calibration say."""
        from ic_tool.data.spec import Spec

        named = {each.name: getattr(self.row_columns, each.name) for each in fields(RowColumns)}
        return (self.spec or Spec(test=self.place)).model_copy(update=named).with_columns(self.columns)


def refuse_table_flags(place: str, stated: Columns) -> None:
    if flags := [name for name in ("target", "features", "text", "prompt", "answers", "chat") if getattr(stated, name)]:
        raise InputError(f"--{flags[0]}: names a table's columns, and {place} is no table. Leave it out.")
