"""Names on the Hugging Face hub, and the folders that its cache keeps them in."""

import re
from pathlib import Path

_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (
    ".pt",
    ".pth",
    ".th",
    ".pt2",
    ".ckpt",
    ".bin",
    ".tar",
    ".safetensors",
    ".onnx",
    ".ictool",
    ".calibrated",
)


def is_hub_name(reference: str, folder: Path = Path()) -> bool:
    """`owner/name`, where no such path exists and it does not look like a file's."""
    is_file = reference.lower().endswith(_FILE_SUFFIXES)
    return bool(_NAME.fullmatch(reference)) and not is_file and not (folder / reference).exists()


def hub_name_of(snapshot: Path) -> str | None:
    repository = snapshot.parent.parent.name
    is_snapshot = snapshot.parent.name == "snapshots" and repository.startswith("models--")
    return repository.removeprefix("models--").replace("--", "/") if is_snapshot else None
