"""What the files around an ONNX model say: its classes, task, tokenizer and image processor, as a folder's own do."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ic_tool.backends.torch.model import Model
from ic_tool.checkpoints.folder import CONFIGURATION, read_json
from ic_tool.checkpoints.onnx_folder import homes_of
from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Doubt, doubt, note
from ic_tool.core.preprocessing import TOKEN_INPUTS
from ic_tool.core.user_code import import_extra
from ic_tool.integrations.timm import with_timm_settings
from ic_tool.integrations.tokenizing import has_tokenizer
from ic_tool.integrations.transformers_folder import TASKS, quietly, with_preprocessing

_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_KEYS = ("model_type", "id2label", "pretrained_cfg")  # a config.json with none of these is some other program's


def with_configuration(model: Model, file: Path, is_text: bool, trust: bool) -> Model:
    homes = homes_of(file)
    found = {path: _read(path) for home in homes if (path := home / CONFIGURATION).exists()}
    configuration: Mapping[str, Any] = {}
    if own := [path for path, each in found.items() if any(map(each.get, _KEYS))]:
        model = _with_labels(model, own[0], configuration := found[own[0]])
    if is_text:
        return _for_text(model, configuration, next(filter(has_tokenizer, homes), None), trust)
    home = next((each for each in homes if any((each / name).exists() for name in _PROCESSORS)), None)
    try:
        return _for_images(model, configuration, home, trust)
    except InputError as error:  # arrays need no processor
        text = f"Its images are not preprocessed as its own files say. {error}"
        return replace(model, image_messages=(doubt(Doubt.PREPROCESSING, text),))


def _read(path: Path) -> Mapping[str, Any]:
    """Another program's may be a list, or have comments. The model's own, if damaged or never fetched, is refused."""
    try:
        return read_json(path)
    except InputError:
        text = path.read_text("utf-8-sig", "replace").lstrip() if path.is_file() else ""
        if not text.startswith(("{", "[", "/")) or any(f'"{key}"' in text for key in (*_KEYS, "architectures")):
            raise
        return {}


def _with_labels(model: Model, path: Path, configuration: Mapping[str, Any]) -> Model:
    try:
        named = {int(place): str(name) for place, name in (configuration.get("id2label") or {}).items()}
        labels = tuple(map(str, configuration.get("label_names") or (named[place] for place in range(len(named)))))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f'{path}: "id2label" must name each output by its number, from 0. Fix it.') from error
    is_named = len(labels) > 1 and labels != tuple(f"LABEL_{place}" for place in range(len(labels)))
    task = TASKS.get(str(configuration.get("problem_type")))
    kinds = (*(configuration.get("architectures") or ()), *map(configuration.get, ("architecture", "model_type")))
    said = note(f"{model.checkpoint.name}: {path} is read as its configuration.")
    return replace(
        model,
        architecture=str(next(filter(None, kinds), "unnamed")),
        classes=model.classes or (labels if is_named else None),
        task=Task.BINARY if task in (Task.MULTICLASS, Task.MULTILABEL) and len(labels) == 1 else task,
        messages=model.messages if model.checkpoint.files else (*model.messages, said),
    )


def _for_text(model: Model, configuration: Mapping[str, Any], home: Path | None, trust: bool) -> Model:
    limits, signature = replace(model.text_limits, home=home), model.signature
    if "model_type" in configuration:
        with suppress(InputError):  # token ids need no transformers, and for texts the tokenizer asks for it
            folder, kind = home or model.checkpoint.path, "ForSequenceClassification"
            stated = _as_transformers_has_it(model, configuration, folder, trust, kind).text_limits
            pad_id = stated.pad_id if "attention_mask" in signature.names else None  # or no mask can be asked for
            limits = replace(stated, fixed_length=limits.fixed_length, pad_id=pad_id)
        # Where the tokenizer gives no token types, transformers and optimum take zeros.
        signature = replace(signature, required=signature.required - {TOKEN_INPUTS[2]})
    return replace(model, text_limits=limits, signature=signature)


def _for_images(model: Model, configuration: Mapping[str, Any], home: Path | None, trust: bool) -> Model:
    if configuration.get("pretrained_cfg"):
        import_extra("timm", str(model.checkpoint.path))
        stated = with_timm_settings(replace(model, module=_carrying(pretrained_cfg=configuration["pretrained_cfg"])))
    elif home:
        stated = _as_transformers_has_it(model, configuration, home, trust, "ForImageClassification")
    else:
        return model
    shape = model.input_shape or stated.input_shape
    return replace(stated, module=model.module, architecture=model.architecture, input_shape=shape)


def _as_transformers_has_it(
    model: Model, configuration: Mapping[str, Any], home: Path, trust: bool, kind: str
) -> Model:
    """The graph stands in for the network, so none of a configuration's own code is needed."""
    transformers = import_extra("transformers", str(home))
    with quietly(transformers, str(home), "Check that from_pretrained can."):
        is_known = configuration.get("model_type") in transformers.CONFIG_MAPPING
        reader = transformers.CONFIG_MAPPING[configuration["model_type"]] if is_known else transformers.PretrainedConfig
        module = _carrying(config=(settings := reader.from_dict(dict(configuration))))
        if is_known and "Sequence" in kind:
            with suppress(ValueError), torch.device("meta"):  # only the network shows where its positions start
                module = transformers.AutoModel.from_config(settings)
        return with_preprocessing(replace(model, module=module, architecture=kind), transformers, home, trust)


def _carrying(**settings: object) -> nn.Module:
    vars(module := nn.Module()).update(settings)
    return module
