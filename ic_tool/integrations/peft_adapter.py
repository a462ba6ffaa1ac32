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
from ic_tool.integrations.transformers_folder import (
    PROCESSOR_FILES,
    as_model,
    class_name,
    dtype_for,
    from_pretrained,
    quietly,
    with_preprocessing,
)

_PREFIX, _SAVED = "base_model.model.", ".modules_to_save.default"
_TASKS = {"SEQ_CLS": "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING", "TOKEN_CLS": "MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING"}
_TASKS |= {"CAUSAL_LM": "MODEL_FOR_CAUSAL_LM_MAPPING", "SEQ_2_SEQ_LM": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING"}
_ODD_COUNT = 7919  # of classes, which no other size of a network is
_SAVE_THE_HEAD = "Train it with its last layer in modules_to_save, or merge it into its base (merge_and_unload)"


def load_adapter(checkpoint: Checkpoint, arguments: Mapping[str, object], trust: bool) -> Model:
    folder, arguments = checkpoint.path, dict(arguments)
    transformers, peft = (import_extra(each, checkpoint.name) for each in ("transformers", "peft"))
    adapter = read_json(folder / ADAPTER)
    base = _base_folder(checkpoint, adapter, arguments.pop("base", None))
    with quietly(transformers, checkpoint.name, "Check that PeftModel.from_pretrained can."):
        described = folder if (folder / CONFIGURATION).exists() else base
        settings = transformers.AutoConfig.from_pretrained(described, trust_remote_code=trust, local_files_only=True)
        settings.update(arguments)
        kind = _class_of(transformers, adapter, settings, checkpoint)
        if (classes := _saved_classes(kind, settings, checkpoint)) and classes != settings.num_labels:
            settings.num_labels = classes
        weights = open_checkpoint(base, trust=trust)
        dtype = dtype_for(kind, weights)
        module, unfilled = from_pretrained(kind, base, dtype, config=settings)
        if unfilled := [name for name in unfilled if _PREFIX + name not in checkpoint.stored]:
            raise InputError(
                f"{checkpoint.name}: neither it nor its base has weights for {listing(unfilled, 4)}, so they would be "
                f"random. {_SAVE_THE_HEAD}."
            )
        _grow_vocabulary(transformers, module, checkpoint, trust)
        wrapped = peft.PeftModel.from_pretrained(module, folder, torch_device="cpu").eval().requires_grad_(False)
        if wrapped.active_peft_config.is_prompt_learning:
            raise InputError(
                f"{checkpoint.name}: learns a prompt. ictool takes adapters that change layers, such as LoRA."
            )
        module = wrapped.get_base_model()
        saved = {_PREFIX + path.replace(_SAVED, ""): path for path in named_tensors(module) if _SAVED in path}
        attributes = {name: path for name, path in saved.items() if name in checkpoint.stored}
        below = f"{weights.digest()} {json.dumps(adapter, sort_keys=True)}"
        model = replace(as_model(checkpoint, module, attributes, dtype, below), base=base)
        is_own = has_tokenizer(folder) or any((folder / name).exists() for name in PROCESSOR_FILES)
        model = with_preprocessing(model, transformers, folder if is_own else base, trust)
    return model if classes else replace(model, why_no_head=f"the adapter has no saved head. {_SAVE_THE_HEAD}")


def _grow_vocabulary(transformers: Any, module: Any, checkpoint: Checkpoint, trust: bool) -> None:
    """For tokens that were added in training: to the saved embeddings, or as AutoPeftModel does, to the tokenizer."""
    if module.main_input_name != "input_ids" or not getattr(module.config.get_text_config(), "vocab_size", None):
        return
    if not isinstance(table := module.get_input_embeddings(), torch.nn.Embedding):
        return
    path = next(name for name, layer in module.named_modules() if layer is table)
    names = [f"{_PREFIX}{path}.{name}" for name in ("weight", "base_layer.weight")]
    size = next((checkpoint.shapes[name][0] for name in names if name in checkpoint.stored), None)
    if size is None and has_tokenizer(checkpoint.path):
        tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.path, trust_remote_code=trust)
        size = max(len(tokenizer), table.num_embeddings)
    if size not in (None, table.num_embeddings):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # new rows are the old ones' mean, and a trace of noise
            module.resize_token_embeddings(size)


def _base_folder(checkpoint: Checkpoint, adapter: Mapping[str, Any], stated: object) -> Path:
    own, remedy = adapter.get("base_model_name_or_path"), "Give it with --arch-arg base=NAME_OR_FOLDER."
    reference = stated or own
    revision = f"@{adapter['revision']}" if adapter.get("revision") and reference == own else ""
    if not reference:
        raise InputError(f"{checkpoint.name}: does not name its base model. {remedy}")
    if Path(name := str(reference)).is_dir():
        return Path(name)
    try:
        if is_hub_name(name if "/" in name else f"owner/{name}"):  # the oldest models have no owner
            return download(name + revision)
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
    try:
        with torch.device("meta"):
            module = kind(odd)
    except RuntimeError:  # in older versions, Swin's constructor and others read a tensor
        module = kind(odd)
    heads = [_PREFIX + name for name, each in module.named_parameters() if each.shape[:1] == (_ODD_COUNT,)]
    return next((checkpoint.shapes[name][0] for name in heads if name in checkpoint.stored), None)
