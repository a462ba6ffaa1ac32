"""Models by their names on the Hugging Face hub."""

from pathlib import Path
from textwrap import shorten

from ic_tool.checkpoints.folder_files import DESCRIPTIONS, PAPERS
from ic_tool.core.errors import InputError, first_line
from ic_tool.core.user_code import import_extra

_DESCRIPTIONS = [*DESCRIPTIONS, *PAPERS, "*.py"]
_WEIGHTS = (["model*.safetensors", "adapter_model.safetensors"], ["pytorch_model*.bin", "adapter_model.bin"])


def download(name: str) -> Path:
    """The model's folder in the hub's cache, with its weights in one format. Nothing in it is run."""
    repository, _, revision = name.partition("@")
    needed_for = f"{name} is no file or folder, and as a name on the Hugging Face hub"
    hub, utils, constants = (
        import_extra(f"huggingface_hub{part}", needed_for) for part in ("", ".utils", ".constants")
    )
    had_bars = not utils.are_progress_bars_disabled()
    utils.disable_progress_bars()
    try:
        for weights in _WEIGHTS:
            files = {"allow_patterns": _DESCRIPTIONS + weights, "ignore_patterns": "*/*"}
            folder = Path(hub.snapshot_download(repository, revision=revision or None, **files))
            if any(any(folder.glob(pattern)) for pattern in weights):
                break
        else:
            exports = ["model.onnx*", "onnx/model.onnx*", "onnx/*.json"]
            hub.snapshot_download(repository, revision=revision or None, allow_patterns=exports)
    except Exception as error:  # its own kinds, and those of its HTTP library
        if constants.HF_HUB_OFFLINE:
            raise InputError(
                f"{name}: is no file or folder, and is not in the Hugging Face hub's cache. The hub is switched off: "
                "unset HF_HUB_OFFLINE, or give a folder."
            ) from error
        raise InputError(
            f"{name}: is no file or folder, and neither the Hugging Face hub nor its cache gave a model of that name "
            f"({shorten(first_line(error), 120)}). Check the path or the name, any revision, and the connection; for "
            "a private model, set HF_TOKEN."
        ) from error
    finally:
        if had_bars:
            utils.enable_progress_bars()
    return folder
