"""From a path to a model that runs."""

from dataclasses import dataclass, replace
from pathlib import Path

from ic_tool.backends.torch.model import Model, UnknownArchitectureError
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.folder import CONFIGURATION, read_json
from ic_tool.checkpoints.formats import open_checkpoint
from ic_tool.checkpoints.onnx_file import OnnxCheckpoint
from ic_tool.core.user_code import load_callable
from ic_tool.integrations.peft_adapter import load_adapter
from ic_tool.integrations.timm import load_timm
from ic_tool.loading.architectures import is_user_code
from ic_tool.loading.exported import load_exported
from ic_tool.loading.onnx_model import load_onnx
from ic_tool.loading.scripted import load_script
from ic_tool.loading.state_dict import load_weights
from ic_tool.loading.unpickle_module import unpickle_module


@dataclass(frozen=True)
class ModelOptions:
    arch: str | None = None
    arch_arguments: tuple[tuple[str, object], ...] = ()
    weights: str | None = None  # which of several copies in the file
    trust: bool = False
    runs_programs: bool = True  # TorchScript and .pt2

    def for_a_copy_of(self, model: Model) -> "ModelOptions":
        """The code that a training record names may have been found beside the model, where the copy is not."""
        return replace(self, arch=self.arch or model.architecture) if model.training else self


def load_model(path: Path, options: ModelOptions) -> Model:
    checkpoint = open_checkpoint(path, trust=options.trust, weights=options.weights)
    if checkpoint.holds in ("script", "exported") and not options.runs_programs:
        raise UnknownArchitectureError(f"{path}: is a program, and is not run. Name it on the command line to run it.")
    # A program is its own network. --arch is then for the other models of the same command.
    if checkpoint.holds == "script":
        return load_script(checkpoint)
    if checkpoint.holds == "exported":
        return load_exported(checkpoint)
    if isinstance(checkpoint, OnnxCheckpoint):
        return load_onnx(checkpoint, options.trust)
    if checkpoint.holds == "adapter":
        return load_adapter(checkpoint, dict(options.arch_arguments), options.trust)
    model = _as_pickled(checkpoint, options) or _as_configured(checkpoint, options)
    return model or load_weights(checkpoint, options.arch, dict(options.arch_arguments), options.trust)


def _as_pickled(checkpoint: Checkpoint, options: ModelOptions) -> Model | None:
    """A pickled module has its own structure and settings, so --arch need only supply its classes."""
    pickled = checkpoint.pickled_module
    if pickled is None or options.arch_arguments or (options.arch and not is_user_code(options.arch)):
        return None
    user_code = load_callable(options.arch).module if options.arch else None
    is_torch_container = pickled.root.maker.module.startswith(("torch.", "torchvision.", "timm."))
    if user_code is None or is_torch_container or hasattr(user_code, pickled.root.maker.name):
        return unpickle_module(checkpoint, pickled, user_code, options.trust)
    return None


def _as_configured(checkpoint: Checkpoint, options: ModelOptions) -> Model | None:
    """A model folder is described by its own configuration."""
    folder = checkpoint.path
    if options.arch or not folder.is_dir() or not (folder / CONFIGURATION).exists():
        return None
    configuration, arguments = read_json(folder / CONFIGURATION), dict(options.arch_arguments)
    if "architecture" in configuration and ("pretrained_cfg" in configuration or "input_size" in configuration):
        return load_timm(checkpoint, configuration, arguments)
    if "model_type" in configuration:
        from ic_tool.integrations.transformers_folder import load_transformers

        return load_transformers(checkpoint, configuration, arguments, options.trust)
    return None
