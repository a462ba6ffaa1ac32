"""A PEFT adapter over its base model. Its head can change if the adapter has saved one."""

import copy
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ic_tool.backends.torch.model import Model, named_tensors
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.folder import ADAPTER, CONFIGURATION, read_json
from ic_tool.checkpoints.formats import open_checkpoint
from ic_tool.core.errors import InputError, listing
from ic_tool.core.hub_names import is_hub_name
from ic_tool.core.user_code import import_extra
from ic_tool.integrations.hub import download
from ic_tool.integrations.tokenizing import has_tokenizer
from ic_tool.integrations.transformers_folder import as_model, class_name, from_pretrained, quietly, with_preprocessing

_PREFIX, _SAVED = "base_model.model.", ".modules_to_save.default"
_TASKS = {"SEQ_CLS": "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING", "TOKEN_CLS": "MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING"}
_ODD_COUNT = 7919  # of classes, which no other size of a network is
_SAVE_THE_HEAD = "Train it with its last layer in modules_to_save, or merge it into its base (merge_and_unload)"


def load_adapter(checkpoint: Checkpoint, arguments: Mapping[str, object], trust: bool) -> Model:
    folder, arguments = checkpoint.path, dict(arguments)
    transformers, peft = (import_extra(each, checkpoint.name) for each in ("transformers", "peft"))
    adapter = read_json(folder / ADAPTER)
    base = _base_folder(checkpoint, arguments.pop("base", None) or adapter.get("base_model_name_or_path"))
    with quietly(transformers, checkpoint.name, "Check that PeftModel.from_pretrained can."):
        described = folder if (folder / CONFIGURATION).exists() else base
        settings = transformers.AutoConfig.from_pretrained(described, trust_remote_code=trust, local_files_only=True)
        settings.update(arguments)
        kind = _class_of(transformers, adapter, settings, checkpoint)
        if (classes := _saved_classes(kind, settings, checkpoint)) and classes != settings.num_labels:
            settings.num_labels = classes
        module, unfilled = from_pretrained(kind, base, torch.float32, config=settings, local_files_only=True)
        if unfilled := [name for name in unfilled if _PREFIX + name not in checkpoint.stored]:
            raise InputError(
                f"{checkpoint.name}: neither it nor its base has weights for {listing(unfilled, 4)}, so they would be "
                f"random. {_SAVE_THE_HEAD}."
            )
        wrapped = peft.PeftModel.from_pretrained(module, folder, torch_device="cpu").eval().requires_grad_(False)
        if wrapped.active_peft_config.is_prompt_learning:
            raise InputError(
                f"{checkpoint.name}: learns a prompt. ictool takes adapters that change layers, such as LoRA."
            )
        module = wrapped.get_base_model()
        saved = {_PREFIX + path.replace(_SAVED, ""): path for path in named_tensors(module) if _SAVED in path}
        attributes = {name: path for name, path in saved.items() if name in checkpoint.stored}
        below = f"{open_checkpoint(base, trust=trust).digest()} {json.dumps(adapter, sort_keys=True)}"
        model = replace(as_model(checkpoint, module, attributes, torch.float32, below), base=base)
        is_own = has_tokenizer(folder) or (folder / "preprocessor_config.json").exists()
        model = with_preprocessing(model, transformers, folder if is_own else base, trust)
    return model if classes else replace(model, why_no_head=f"the adapter has no saved head. {_SAVE_THE_HEAD}")


def _base_folder(checkpoint: Checkpoint, reference: object) -> Path:
    remedy = "Give it with --arch-arg base=NAME_OR_FOLDER."
    if not reference:
        raise InputError(f"{checkpoint.name}: does not name its base model. {remedy}")
    if Path(name := str(reference)).is_dir():
        return Path(name)
    try:
        if is_hub_name(name if "/" in name else f"owner/{name}"):  # the oldest models have no owner
            return download(name)
    except InputError as error:
        raise InputError(f"{checkpoint.name}: its base model was not found. {remedy}\n{error}") from error
    raise InputError(f"{checkpoint.name}: its base model, {name}, is no folder here. {remedy}")


def _class_of(transformers: Any, adapter: Mapping[str, Any], settings: Any, checkpoint: Checkpoint) -> Any:
    if (task := adapter.get("task_type")) in _TASKS:
        return getattr(transformers, _TASKS[task])[type(settings)]
    named = (adapter.get("auto_mapping") or {}).get("base_model_class")
    return getattr(
        transformers, class_name({"architectures": [named] if named else settings.architectures}, checkpoint.path)
    )


def _saved_classes(kind: Any, settings: Any, checkpoint: Checkpoint) -> int | None:
    """An adapter's configuration does not say how many; its head's shape does."""
    odd = copy.deepcopy(settings)
    odd.num_labels = _ODD_COUNT
    with torch.device("meta"):
        heads = [_PREFIX + name for name, each in kind(odd).named_parameters() if each.shape[:1] == (_ODD_COUNT,)]
    return next((checkpoint.shapes[name][0] for name in heads if name in checkpoint.stored), None)
