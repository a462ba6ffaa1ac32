"""The YAML file that describes a dataset."""

import codecs
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from ic_tool.core.choices import Exif, Interpolation, Task
from ic_tool.core.deployment import Columns, RowColumns, parse_ignore, parse_prior
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Messages
from ic_tool.core.prompts import Prompt, checked_prompt
from ic_tool.data.yaml_file import AnyCase, read_yaml
from ic_tool.tasks.labels import fold

Item = TypeVar("Item")

LONGEST_SIDE = 8192


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, bool | int | float) else value


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _parsed(parse: Callable[[Any], object], value: Any) -> object:
    try:
        return parse(value)
    except InputError as error:
        raise ValueError(str(error).partition('": ')[2]) from error


def _filled(words: tuple[str, ...]) -> tuple[str, ...]:
    if not words:
        raise ValueError("the list is empty. Fill it in, or remove the key")
    return words


def _each_once(words: tuple[str, ...]) -> tuple[str, ...]:
    word, count = Counter(map(fold, _filled(words))).most_common(1)[0]
    if count > 1:
        raise ValueError(f'"{word}" is listed twice. List each once')
    return words


Word = Annotated[str, BeforeValidator(_as_text), Field(min_length=1, pattern=r"^[^\x00]*$")]
Words = Annotated[tuple[Word, ...], AfterValidator(_each_once)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(allow_inf_nan=False, gt=0)]
Side = Annotated[int, Field(gt=0, le=LONGEST_SIDE)]
OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(_as_list)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Scale(_Section):
    mean: OneOrMore[Number]
    std: OneOrMore[Positive]

    @model_validator(mode="after")
    def _paired(self) -> "Scale":
        if len(self.mean) != len(self.std) or not self.mean:
            raise ValueError(f"mean has {len(self.mean)} values and std has {len(self.std)}. Give each column both")
        return self


class ImagesSpec(_Section):
    resize: Side | tuple[Side, Side] | None = None
    crop: Side | tuple[Side, Side] | None = None
    interpolation: Annotated[Interpolation, AnyCase] | None = None
    exif: Annotated[Exif, AnyCase] | None = None
    mean: OneOrMore[Number] | None = None
    std: OneOrMore[Positive] | None = None

    @model_validator(mode="after")
    def _paired(self) -> "ImagesSpec":
        if (self.mean, self.std) != (None, None) and not len(self.mean or ()) == len(self.std or ()) in (1, 3, 4):
            raise ValueError("give both mean and std, each with one value for a grey model or three for RGB")
        return self


class TableSpec(_Section):
    target: Annotated[Words, BeforeValidator(_as_list)] | None = None
    features: Annotated[Words, BeforeValidator(_as_list)] | None = None
    inputs: Annotated[dict[Word, Word | Words], Field(min_length=1)] | None = None
    standardize: bool | Scale = False
    missing: Annotated[Literal["median", "mean"], AnyCase] | dict[Word, Word | None] | None = None
    categories: dict[Word, Words] = {}
    encoding: Annotated[Literal["onehot", "ordinal"], AnyCase] = "onehot"
    unknown: Annotated[Literal["refuse", "zeros"], AnyCase] = "refuse"
    target_scale: bool | Scale = False
    target_transform: Annotated[Literal["log", "log1p"], AnyCase] | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    file_encoding: str | None = None
    header: bool | Words | None = None

    @property
    def input_columns(self) -> tuple[str, ...]:
        lists = ((each,) if isinstance(each, str) else each for each in (self.inputs or {}).values())
        return tuple(dict.fromkeys(name for names in lists for name in names))

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        separator = {"tab": "\t", r"\t": "\t", "space": " "}.get((separator or "").lower(), separator)
        if separator is not None and separator not in list("\t !#$%&*+,/:;=@^|~"):
            raise ValueError('should be one punctuation mark in quotes, such as ";", or else tab or space')
        return separator

    @field_validator("file_encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name if name is None else codecs.lookup(name).name if "a".encode(name) else None
        except (LookupError, ValueError):
            raise ValueError(f'"{name}" is unknown. Use a name such as utf-8, utf-16 or windows-1252') from None

    @model_validator(mode="after")
    def _target_apart(self) -> "TableSpec":
        targets = {fold(name) for name in self.target or ()}
        if self.features and self.inputs:
            raise ValueError('"inputs" names the columns already. Remove "features"')
        if shared := [name for name in self.features or self.input_columns if fold(name) in targets]:
            raise ValueError(f'"{shared[0]}" is both a target and a feature. Remove it from the features')
        return self


class TextSpec(_Section):
    column: Annotated[Words, BeforeValidator(_as_list), Field(max_length=2)] | None = None
    tokenizer: Word | None = None
    max_length: Annotated[int, Field(gt=0, le=2**20)] | None = None
    target: Annotated[Words, BeforeValidator(_as_list)] | None = None
    prompt: Word | None = None
    answers: Annotated[tuple[Word, ...], BeforeValidator(_as_list)] | None = None
    chat: bool = False


class SplitSpec(_Section):
    """Images with their masks or their boxes; or boxes with a detector's results."""

    images: Word | None = None
    masks: Word | None = None
    boxes: Word | None = None
    detections: Word | None = None

    @model_validator(mode="after")
    def _paired(self) -> "SplitSpec":
        with_masks = self.images and self.masks and not (self.boxes or self.detections)
        if not (with_masks or (self.boxes and not self.masks and (self.images or self.detections))):
            raise ValueError('give "images" with "masks" or "boxes", or else "detections" with "boxes"')
        return self


class Spec(_Section):
    dataset: Word | None = None
    train: Word | SplitSpec | None = None
    validation: Word | SplitSpec | None = None
    test: Word | SplitSpec | None = None
    ignore: Annotated[tuple[int, ...], BeforeValidator(partial(_parsed, parse_ignore))] | None = None
    task: Annotated[Task, AnyCase] | None = None
    classes: Annotated[tuple[Word, ...], AfterValidator(_filled)] | None = None
    images: ImagesSpec = ImagesSpec()
    table: TableSpec = TableSpec()
    text: TextSpec | None = None
    group: Word | None = None
    time: Word | None = None
    sample_weight: Word | None = None
    prior: Annotated[tuple[float, ...] | str, BeforeValidator(partial(_parsed, parse_prior))] | None = None
    unlabeled: Word | None = None

    @property
    def row_columns(self) -> RowColumns:
        return RowColumns(self.group, self.time, self.sample_weight)

    @property
    def prompt(self) -> Prompt | None:
        text = self.text or TextSpec()
        return checked_prompt(text.prompt, text.answers, text.chat)

    def left_open(self, columns: Columns) -> Columns:
        """Those of which this says nothing."""
        has_inputs = self.table.features or self.table.inputs or (self.text and self.text.column)
        has_target = self.table.target or (self.text and self.text.target)
        columns = replace(columns, features=None, text=None) if has_inputs else columns
        columns = replace(columns, prompt=None, chat=False) if self.text and self.text.prompt else columns
        if self.text and self.text.answers and self.text.answers != columns.answers:
            columns = replace(columns, answers=None, classes=None) if columns.answers else columns
        return replace(
            columns, target=None if has_target else columns.target, classes=None if self.classes else columns.classes
        )

    def with_columns(self, columns: Columns) -> "Spec":
        table, text = self.table, self.text
        if columns.features:
            table, text = table.model_copy(update={"features": columns.features, "inputs": None}), None
        if columns.text:
            table = table.model_copy(update={"features": None})
            text = (text or TextSpec()).model_copy(update={"column": columns.text})
        if asked := {name: value for name in ("prompt", "answers", "chat") if (value := getattr(columns, name))}:
            text = (text or TextSpec()).model_copy(update=asked)
        if target := columns.target or (self.text and self.text.target):
            table, text = table.model_copy(update={"target": target}), text and text.model_copy(update={"target": None})
        return self.model_copy(update={"table": table, "text": text, "classes": columns.classes or self.classes})

    @model_validator(mode="after")
    def _consistent(self) -> "Spec":
        if not (self.dataset or self.train or self.validation or self.test):
            raise ValueError('names no data. Add "test", "validation" or "train" with a path, or "dataset" with a name')
        if self.text and (self.table.features or (self.text.target and self.table.target)):
            raise ValueError('"text" names the columns already. Remove "features" and "target" from "table"')
        return self


def read_spec(path: Path, messages: Messages | None = None) -> Spec:
    return read_yaml(path, Spec, messages=messages)
