"""Choosing among the copies of a model that one file may hold, and naming their tensors."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ic_tool.core.errors import InputError, listing, suggestion
from ic_tool.core.messages import Doubt, Message, doubt, note

_USUAL_NAMES = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "module", "weights")
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged)(?![a-z])", re.IGNORECASE)
_WRAPPER_PARTS = ("module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


@dataclass(frozen=True)
class Copy:
    container: str  # the dotted path of a state dict or module in the file; "" for the file itself
    prefix: str = ""  # of its keys, where one state dict holds several copies

    @property
    def name(self) -> str:
        return ".".join(part for part in (self.container, self.prefix) if part) or "top"

    def names(self, keys: Iterable[str]) -> dict[str, str]:
        """From this copy's keys to the names that the model itself would give them."""
        start = f"{self.prefix}." if self.prefix else ""
        # AveragedModel keeps a counter beside the model.
        own = {key: key.removeprefix(start) for key in keys if key.startswith(start) and key != f"{start}n_averaged"}
        bare = {key: without_wrappers(name) for key, name in own.items()}
        return bare if len(set(bare.values())) == len(bare) else own


def without_wrappers(name: str) -> str:
    """A key without the parts that DataParallel, torch.compile and their like put in it."""
    *owners, last = name.split(".")
    return ".".join([*(part for part in owners if part not in _WRAPPER_PARTS), last])


def choose_copy(
    containers: Mapping[str, Collection[str]], wanted: str | None, path: Path
) -> tuple[Copy, tuple[Message, ...]]:
    """The copy to use, and a message if there was a choice. `containers` has the keys of each state dict."""
    copies = [copy for container, keys in containers.items() for copy in _copies_in(container, keys)]
    chosen = _by_default(copies, path) if wanted is None else _by_name(wanted, copies, containers, path)
    rest = [copy.name for copy in copies if copy != chosen]
    if not rest or chosen not in copies:
        return chosen, ()
    text = f'{path.name} holds several sets of weights. "{chosen.name}" is used, not {listing(rest)}.'
    return chosen, (
        note(text) if wanted else doubt(Doubt.MODEL, f"{text} Name the one that you deploy with --weights NAME."),
    )


def _copies_in(container: str, keys: Collection[str]) -> list[Copy]:
    """Lightning modules keep an averaged model beside the trained one, under two prefixes of one state dict."""
    groups: dict[str, set[str]] = {}
    for key in keys:
        prefix, _, rest = key.partition(".")
        groups.setdefault(prefix, set()).add(without_wrappers(rest))
    averaged = [prefix for prefix in groups if _AVERAGED.search(prefix)]
    trained = [
        prefix
        for prefix, names in groups.items()
        if prefix not in averaged and any(names <= groups[each] for each in averaged)
    ]
    return [Copy(container, prefix) for prefix in trained + averaged] if trained else [Copy(container)]


def _by_default(copies: list[Copy], path: Path) -> Copy:
    trained = [copy for copy in copies if not _AVERAGED.search(copy.name)] or copies
    if len(trained) == 1:
        return trained[0]
    for name in _USUAL_NAMES:
        named = [copy for copy in trained if copy.name == name]
        named = named or [copy for copy in trained if copy.name.endswith(f".{name}")]
        if len(named) == 1:
            return named[0]
    raise InputError(
        f"{path}: holds several sets of weights ({listing([copy.name for copy in copies])}). "
        "Choose one with --weights NAME."
    )


def _by_name(wanted: str, copies: list[Copy], containers: Mapping[str, Collection[str]], path: Path) -> Copy:
    matches = [copy for copy in copies if copy.name == wanted]
    if not matches and wanted.lower() == "ema":
        matches = [copy for copy in copies if _AVERAGED.search(copy.name)]
    if not matches:
        parts = [Copy(container, wanted.removeprefix(f"{container}.")) for container in containers]
        matches = [part for part in parts if part.names(containers[part.container])]
    if len(matches) != 1:
        known = suggestion(wanted, [copy.name for copy in copies])
        raise InputError(f'{path}: --weights "{wanted}" does not name one set of weights in it. {known}')
    return matches[0]
