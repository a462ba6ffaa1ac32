"""Reading a YAML file of settings into a checked value, within limits, with errors that name the line."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args, get_origin, get_type_hints

import yaml
from pydantic import BaseModel, BeforeValidator, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails
from yaml import MappingNode, Node, SequenceNode

from ic_tool.core.errors import InputError, first_line, suggestion
from ic_tool.core.messages import Messages
from ic_tool.data.text_file import read_text_file

Schema = TypeVar("Schema")

AnyCase = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)

MOST_VALUES = 200_000  # with every alias expanded

# YAML 1.2's, where `no` is a word and 1e-4 a number. Digits after a leading zero stay text, as labels need.
_PLAIN_TYPES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,30})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_PLAIN_WORDS = {
    "model_type": "should hold `key: value` pairs",
    "dataclass_type": "should hold `key: value` pairs",
    "dict_type": "should hold `key: value` pairs",
    "tuple_type": "should be a list, such as [a, b]",
    "list_type": "should be a list, such as [a, b]",
    "path_type": "should be a path",
    "string_type": "should be text",
}


def read_yaml(path: Path, schema: type[Schema], *, version: int = 1, messages: Messages | None = None) -> Schema:
    """`schema` is a pydantic model, or a dataclass, that forbids extra keys. It never sees the key `version`."""
    file = read_text_file(path, (2**20, "1 MiB for settings. Check that this is the right file"))
    if file.assumption and messages:
        messages.note(file.assumption)
    root, values = _parse(path, _with_plain_spaces(file.text))
    if not isinstance(values, dict):
        raise InputError(f"{path}, line {_line(root, ())}: should hold `key: value` pairs, one a line.")
    stated = values.pop("version", version)
    if str(stated) not in map(str, range(1, version + 1)):
        raise InputError(
            f"{path}, line {_line(root, ('version',))}: version {str(stated)[:40]} is not one that this ictool reads. "
            f"Upgrade ictool, or write `version: {version}`."
        )
    try:
        return TypeAdapter(schema).validate_python(values)
    except ValidationError as error:
        raise InputError(_explain(path, root, schema, error.errors())) from error


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(f"tag:yaml.org,2002:{name}", re.compile(rf"(?:{pattern})\Z")) for name, pattern in _PLAIN_TYPES.items()]
    }


def _parse(path: Path, text: str) -> tuple[Node | None, object]:
    try:
        root = yaml.compose(text, _Loader)
        if next(islice(_nodes(root), MOST_VALUES, None), None):
            raise ValueError(f"with its aliases expanded, it is past the limit of {MOST_VALUES:,} values")
        values = yaml.load(text, _Loader)
    except Exception as error:  # besides YAML's own, `!!int x` raises plain ones, and deep nesting a RecursionError
        place = f"{path}, line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else path
        cause = getattr(error, "problem", None) or first_line(error)
        remedy = "Write spaces there, not tabs." if r"'\t'" in cause else "Fix the YAML."
        raise InputError(f"{place}: {cause}. {remedy}") from error
    return root, {} if values is None else values


def _nodes(node: Node | None) -> Iterator[Node | None]:
    """PyYAML would let the last of two equal keys win in silence."""
    yield node
    seen = set()
    for child in node.value if isinstance(node, MappingNode | SequenceNode) else ():
        if isinstance(node, MappingNode):
            key, child = child
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f'"{key.value}" was set already', problem_mark=key.start_mark)
            seen.add(key.value)
        yield from _nodes(child)


def _with_plain_spaces(text: str) -> str:
    """YAML takes neither tabs nor the no-break spaces of a web page between its words. Quoted text is left as it is."""
    if not re.search(r"^[\t]*[ \xa0]+\t*[^\s#]", text, re.MULTILINE):  # beside spaces, a tab's depth is unclear
        text = re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), text, flags=re.MULTILINE)
    kept_or_blank = r"""(^\ *\t|(?<!\w)"[^"\n]*"|(?<!\w)'[^'\n]*')|(?<![\w.])[\t\xa0\u202f]|[\t\xa0\u202f](?![\w.])"""
    return re.sub(kept_or_blank, lambda match: match[1] or " ", text, flags=re.MULTILINE)


def _explain(path: Path, root: Node | None, schema: object, errors: Sequence[ErrorDetails]) -> str:
    # A misspelt key explains a missing one; and of a union's branches, the one that got furthest was meant.
    error = max(
        errors,
        key=lambda each: (each["type"] in _UNKNOWN_KEY, len(_trail(root, each["loc"])), each["type"] == "value_error"),
    )
    keys = [key for key, _ in _trail(root, error["loc"])]
    place = f"{path}, line {_line(root, error['loc'])}"
    if error["type"] in _UNKNOWN_KEY or error["type"] == "invalid_key":
        return f'{place}: unknown key "{_dotted(keys)}". {_nearest_key(schema, keys)}'
    if error["type"] == "missing" and isinstance(error["loc"][-1], str):
        return f'{place}: "{_dotted([*keys, error["loc"][-1]])}" is missing. Add it.'
    if error["type"] == "value_error":
        cause = error["msg"].removeprefix("Value error, ").rstrip(".")
        return f'{place}: "{_dotted(keys)}": {cause}.' if keys else f"{place}: {cause}."
    cause = _PLAIN_WORDS.get(error["type"]) or re.sub(
        r"^\w+ (?=should)|, unable to .*| after validation.*", "", error["msg"]
    )
    given = error["input"]
    if error["type"] in ("enum", "literal_error") and isinstance(given, str):
        known = re.findall(r"'([^']*)'", error["msg"])
        return f'{place}: "{_dotted(keys)}" cannot be "{given[:60]}". {suggestion(given, known)}'
    shown = "empty" if given is None else f"{given!r:.60}"
    return f'{place}: "{_dotted(keys)}" {cause}, but is {shown}.'


def _trail(root: Node | None, location: Sequence[int | str]) -> list[tuple[int | str, Node]]:
    """The steps of a pydantic location that the file has, and where each is written. The rest name union branches."""
    trail: list[tuple[int | str, Node]] = []
    node = root
    for step in location:
        if isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            trail.append((step, node))
        elif isinstance(node, MappingNode) and (pairs := [pair for pair in node.value if pair[0].value == str(step)]):
            key, node = pairs[-1]
            trail.append((str(step), key))
    return trail


def _line(root: Node | None, location: Sequence[int | str]) -> int:
    node = trail[-1][1] if (trail := _trail(root, location)) else root
    return 1 if node is None else int(node.start_mark.line) + 1


def _dotted(keys: Sequence[int | str]) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")


def _nearest_key(schema: object, keys: Sequence[int | str]) -> str:
    fields = _fields(schema)
    everywhere = dict(reversed(list(_every_key(fields, ""))))  # the first section that has a key wins
    for key in keys[:-1]:
        if key in fields:
            fields = _fields(fields[str(key)])
    word = str(keys[-1]) if keys else ""
    if word in everywhere and word not in fields:
        return f'It belongs under "{everywhere[word]}".' if everywhere[word] else "It belongs at the top, not indented."
    return suggestion(word, [*fields, *(["version"] if len(keys) == 1 else [])])


def _every_key(fields: Mapping[str, object], section: str) -> Iterator[tuple[str, str]]:
    for name, annotation in fields.items():
        if not section:
            yield from _every_key(_fields(annotation), name)
        yield name, section


def _fields(annotation: Any) -> dict[str, object]:
    """The keys, with their types, of every model that an annotation may stand for."""
    if get_origin(annotation) is None and isinstance(annotation, type):
        if issubclass(annotation, BaseModel):
            return {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
        if dataclasses.is_dataclass(annotation):
            return get_type_hints(annotation)
    return {name: kind for argument in get_args(annotation) for name, kind in _fields(argument).items()}
