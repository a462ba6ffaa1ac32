"""Models by their names on the Hugging Face hub."""

from pathlib import Path

from ic_tool.core.errors import InputError, first_line
from ic_tool.core.user_code import import_extra

_DESCRIPTIONS = ["*.json", "*.txt", "*.model", "*.py", "*.md", "LICENSE*"]
_WEIGHTS = (["model*.safetensors", "adapter_model.safetensors"], ["pytorch_model*.bin", "adapter_model.bin"])


def download(name: str) -> Path:
    """The model's folder in the hub's cache, with its weights in one format. Nothing in it is run."""
    hub = import_extra("huggingface_hub", f"{name} is no file or folder, and as a name on the Hugging Face hub")
    had_bars = not hub.utils.are_progress_bars_disabled()
    hub.utils.disable_progress_bars()
    try:
        for weights in _WEIGHTS:
            folder = Path(hub.snapshot_download(name, allow_patterns=_DESCRIPTIONS + weights, ignore_patterns="*/*"))
            if any(any(folder.glob(pattern)) for pattern in weights):
                break
    except Exception as error:  # its own kinds, and those of its HTTP library
        remedy = (
            "The hub is switched off: unset HF_HUB_OFFLINE, or give a folder."
            if hub.constants.HF_HUB_OFFLINE
            else "Check the path or the name, and the connection; for a private model, set HF_TOKEN."
        )
        raise InputError(
            f"{name}: is no file or folder, and neither the Hugging Face hub nor its cache gave a model of that name "
            f"({first_line(error):.120}). {remedy}"
        ) from error
    finally:
        if had_bars:
            hub.utils.enable_progress_bars()
    return folder
