"""What every prompted model says of itself."""

import hashlib

import torch

from ic_tool.backends.torch.model import Model
from ic_tool.core.model_facts import ModelFacts

MC_DROPOUT = "--mc-dropout: is not for a model that is prompted, or whose scores go through a map. Leave it out."


def facts_of(model: Model) -> ModelFacts:
    weights = sum(each.numel() for each in model.module.parameters())
    return ModelFacts(model.signature, weights=weights, is_prompted=True, runs_in=model.input_dtype)


def digest_of(model: Model, device: torch.device, output: str) -> str | None:
    weights = model.checkpoint.digest()
    code = (str(torch.__version__), model.code_digest, model.input_dtype, device.type)
    return weights and hashlib.sha256(repr((code, weights, output)).encode()).hexdigest()


def described(model: Model, device: torch.device) -> dict[str, str | None]:
    dtype = str(model.input_dtype).removeprefix("torch.")
    return {
        "format": model.checkpoint.format,
        "architecture": model.architecture,
        "dtype": dtype,
        "device": device.type,
    }
