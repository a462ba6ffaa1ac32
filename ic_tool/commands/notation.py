"""The short notations that settings are written in."""

import ast
import csv
import math
import re
from collections import Counter

from ic_tool.core.errors import InputError, suggestion
from ic_tool.core.image_notation import NORMALISATIONS, Normalisation

_LARGEST_SIDE = 8192
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


def parse_normalisation(text: str) -> Normalisation:
    if text.lower() in NORMALISATIONS:
        return NORMALISATIONS[text.lower()]
    if ":" not in text:
        raise InputError(f'--normalize "{text}": is neither a name nor MEAN:STD. {suggestion(text, NORMALISATIONS)}')
    try:
        mean, std = (tuple(float(number) for number in side.split(",")) for side in text.split(":"))
    except ValueError:
        mean = std = ()
    if (
        not {len(mean), len(std)} <= {1, 3, 4}
        or len({len(mean), len(std)} - {1}) > 1
        or not all(map(math.isfinite, mean + std))
        or min(std) <= 0
    ):
        raise InputError(
            f'--normalize "{text}": write MEAN:STD with one number a side, or one for each channel, and each STD '
            "above 0, as in 0.5:0.25 or 0.49,0.48,0.45:0.25,0.24,0.26."
        )
    return mean, std


def parse_names(flag: str, given: object) -> tuple[str, ...] | None:
    """A list, or one text as a line of CSV: a name with a comma in it goes in double quotes."""
    if given is None:
        return None
    parts = (
        given
        if isinstance(given, list | tuple)
        else next(csv.reader([" ".join(str(given).splitlines())], skipinitialspace=True), [])
    )
    names = tuple(str(each).strip() for each in parts)
    if not names or not all(names):
        raise InputError(f'{flag} "{given}": has an empty name. Write the names with commas between them, as in a,b.')
    # Two classes may share a name, as ImageNet's cranes do.
    if flag != "--classes" and (twice := [name for name, count in Counter(names).items() if count > 1]):
        raise InputError(f'{flag}: "{twice[0]}" is listed twice. List each once.')
    if flag == "--text" and len(names) > 2:
        raise InputError(f"--text: names {len(names)} columns. Give one, or the two of a sentence pair.")
    return names


def parse_size(flag: str, text: int | str) -> int | tuple[int, int]:
    sides = _whole_numbers(text)
    if not 1 <= len(sides) <= 2 or max(sides) > _LARGEST_SIDE:
        raise InputError(
            f'{flag} "{text}": write pixels from 1 to {_LARGEST_SIDE}, as in 224 or 224x160 (height first).'
        )
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


def parse_shape(text: int | str) -> tuple[int, ...]:
    if not (shape := _whole_numbers(text)) or math.prod(shape) > 3 * _LARGEST_SIDE**2:
        raise InputError(f'--input-shape "{text}": write the shape of one row, as in 3,224,224 or 10.')
    return shape


def parse_passes(text: int | str | tuple[int, ...]) -> tuple[int, ...]:
    if not (passes := _whole_numbers(",".join(map(str, text)) if isinstance(text, tuple) else text)):
        raise InputError(f'--mc-dropout "{text}": write a number of passes, or several, as in 25 or 1,2,5,25.')
    return tuple(sorted(set(passes)))


def parse_penalty(value: float | str) -> float | None:
    try:
        return None if value == "auto" else float(value)
    except ValueError:
        raise InputError(f'--l2 "{value}": write "auto" or a number, as in 0 or 1e-3.') from None


def parse_bytes(flag: str, text: int | str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([kmgt]?)(?:i?b)?", str(text).strip().lower())):
        raise InputError(f'{flag} "{text}": write a size, as in 512MiB or 4GiB.')
    return int(float(match[1]) * _UNITS[match[2]])


def show_bytes(size: int) -> str:
    unit = max((unit for unit in _UNITS if _UNITS[unit] <= max(size, 1)), key=_UNITS.__getitem__)
    return f"{size / _UNITS[unit]:.1f} {unit.upper()}iB" if unit else f"{size} B"


def parse_argument(text: str) -> tuple[str, object]:
    """KEY=VALUE, where the value is a Python literal, true or false, or else text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key.isidentifier():
        raise InputError(f'--arch-arg "{text}": write KEY=VALUE, as in num_classes=10.')
    try:
        return key, ast.literal_eval(value.capitalize() if value in ("true", "false") else value)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return key, value


def _whole_numbers(text: int | str) -> tuple[int, ...]:
    """Empty unless every part is a whole number above 0."""
    parts = [part.strip() for part in re.split("[,x×]", str(text).lower())]
    return tuple(map(int, parts)) if all(re.fullmatch("0*[1-9][0-9]{0,8}", part) for part in parts) else ()
