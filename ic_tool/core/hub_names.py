"""Names on the Hugging Face hub, and the folders that its cache keeps them in."""

import re
from pathlib import Path

_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?", re.ASCII)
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
    """`owner/name` or `owner/name@revision`, where no such path exists and it does not look like a file's."""
    is_file = reference.lower().endswith(_FILE_SUFFIXES)
    return bool(_NAME.fullmatch(reference)) and not is_file and not (folder / reference).exists()


def hub_name_of(snapshot: Path) -> str | None:
    """With its revision, unless that is the main branch."""
    repository = snapshot.parent.parent
    if snapshot.parent.name != "snapshots" or not repository.name.startswith("models--"):
        return None
    name = repository.name.removeprefix("models--").replace("--", "/")
    references = sorted(each for each in repository.glob("refs/*") if each.is_file())
    revisions = [each.name for each in references if each.read_bytes().strip() == snapshot.name.encode()]
    return name if "main" in revisions else f"{name}@{[*revisions, snapshot.name][0]}"
