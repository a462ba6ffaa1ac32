"""A model as transformers' `save_pretrained` writes it, to classify images, texts, pixels or tokens."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from ic_tool.backends.torch.code_digest import code_digest
from ic_tool.backends.torch.model import MaskLabels, Model, TextLimits, named_tensors, running_dtype
from ic_tool.backends.torch.signatures import eager_signature
from ic_tool.backends.torch.state import locate, running_tensors
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError, first_line, listing
from ic_tool.core.messages import Doubt, doubt, note
from ic_tool.core.user_code import import_extra
from ic_tool.integrations.image_processor import equivalent_preprocessing

TASKS = {
    "single_label_classification": Task.MULTICLASS,
    "multi_label_classification": Task.MULTILABEL,
    "regression": Task.REGRESSION,
}
_FOR_TEXT = ("ForSequenceClassification", "ForTokenClassification")
_CLASSIFIERS = ("ForImageClassification", *_FOR_TEXT, "ForSemanticSegmentation")


def load_transformers(
    checkpoint: Checkpoint, configuration: Mapping[str, Any], arguments: Mapping[str, object], trust: bool
) -> Model:
    folder = checkpoint.path
    transformers = import_extra("transformers", str(folder))
    name = class_name(configuration, folder)
    own_code = [each for each in configuration.get("auto_map", {}).values() if str(each).endswith(f".{name}")]
    if not hasattr(transformers, name) and not (own_code and trust):
        remedy = "If you trust it, add --trust." if own_code else "Upgrade transformers, or give --arch."
        raise InputError(f"{folder}: {name} is not in transformers, and would run code from elsewhere. {remedy}")
    with quietly(transformers, str(folder), "Check that from_pretrained can."):
        settings = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust, local_files_only=True)
        settings.update(dict(arguments))
        kind = _remote_class(own_code[0], folder) if own_code and trust else getattr(transformers, name)
        model = _load(kind, settings, checkpoint)
        if own_code and not trust:
            text = (
                f"{folder}: has its own code for {name}, but runs with that of transformers. "
                "If production loads it with trust_remote_code, add --trust."
            )
            model = replace(model, messages=(*model.messages, doubt(Doubt.MODEL, text)))
        return with_preprocessing(model, transformers, folder, trust)


def with_preprocessing(model: Model, transformers: Any, folder: Path, trust: bool) -> Model:
    if any(kind in str(model.architecture) for kind in _FOR_TEXT):
        return _with_text_limits(model, folder, trust)
    return _with_images(model, transformers, folder, trust)


def from_pretrained(kind: Any, folder: Path | None, dtype: torch.dtype, **arguments: object) -> tuple[Any, list[str]]:
    """The module, and the tensors that transformers has filled at random, for want of weights of their shape."""
    is_old = TorchVersion(import_module("transformers").__version__) < "4.56"
    arguments |= {"torch_dtype" if is_old else "dtype": dtype}
    module, outcome = kind.from_pretrained(folder, ignore_mismatched_sizes=True, output_loading_info=True, **arguments)
    misshapen = (each if isinstance(each, str) else each[0] for each in outcome["mismatched_keys"])
    return module, sorted([*outcome["missing_keys"], *misshapen])


def class_name(configuration: Mapping[str, Any], folder: Path) -> str:
    names = [str(name) for name in configuration.get("architectures") or ()]
    if not (names and any(kind in names[0] for kind in _CLASSIFIERS)):
        raise InputError(
            f"{folder}: holds {listing(names) or 'a model that config.json does not name'}, which does not classify "
            f"images or texts. Give a {' or '.join(f'...{kind}' for kind in _CLASSIFIERS)} model."
        )
    return names[0]


def _remote_class(reference: str, folder: Path) -> Any:
    from transformers.dynamic_module_utils import get_class_from_dynamic_module

    return get_class_from_dynamic_module(reference, folder, local_files_only=True)


def _load(kind: Any, settings: Any, checkpoint: Checkpoint) -> Model:
    tensors, dtype = running_tensors(checkpoint), running_dtype(checkpoint)
    module, unfilled = from_pretrained(kind, None, dtype, config=settings, state_dict=dict(tensors))
    if unfilled:
        raise InputError(
            f"{checkpoint.path}: has no weights for {listing(unfilled, 4)} in the shapes that config.json gives. "
            "Save the model again with save_pretrained."
        )
    module.eval().requires_grad_(False)
    live = named_tensors(module)
    # transformers renames, and sometimes splits or joins, tensors as it loads them.
    attributes = {key: path for key, path in locate(module, tensors).items() if _same(live[path], tensors[key])}
    return as_model(checkpoint, module, attributes, dtype)


def as_model(
    checkpoint: Checkpoint, module: Any, attributes: Mapping[str, str], dtype: torch.dtype, below: str = ""
) -> Model:
    """`below` is a digest of any weights that are not the checkpoint's."""
    settings = module.config
    labels = tuple(str(label) for _, label in sorted(settings.id2label.items()))
    is_named = labels != tuple(f"LABEL_{index}" for index in range(len(labels))) and len(labels) > 1
    task = TASKS.get(settings.problem_type)
    described = json.dumps(settings.to_diff_dict(), sort_keys=True, default=str)
    return Model(
        checkpoint,
        module,
        "eager",
        type(module).__name__,
        code_digest(module, module.state_dict().keys(), settings=described + below),
        attributes,
        eager_signature(module),
        input_dtype=dtype,
        classes=labels if is_named else None,
        task=Task.BINARY if task in (Task.MULTICLASS, Task.MULTILABEL) and len(labels) == 1 else task,
        messages=checkpoint.messages,
    )


def _same(live: Tensor, given: Tensor) -> bool:
    return live.shape == given.shape and (live.data_ptr() == given.data_ptr() or torch.equal(live, given))


def _with_images(model: Model, transformers: Any, folder: Path, trust: bool) -> Model:
    settings: Any = model.module.config
    size = getattr(settings, "image_size", 224)
    shape = (getattr(settings, "num_channels", 3), *(size if isinstance(size, Sequence) else (size, size)))
    void = getattr(settings, "semantic_loss_ignore_index", None)
    model = replace(
        model, input_shape=shape, mask_labels=MaskLabels((void,) if void and settings.num_labels > 2 else ())
    )
    if not any((folder / name).exists() for name in ("preprocessor_config.json", "processor_config.json")):
        return model
    processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=trust, local_files_only=True)
    if getattr(processor, "do_reduce_labels", False):
        said = note(f"{folder}: as its processor says, 0 in a mask is no label, and 1 is the first class.")
        model = replace(model, mask_labels=MaskLabels((255,), 1, (said,)))
    if images := equivalent_preprocessing(processor, channels=shape[0]):
        return replace(model, images=images)
    notice = (
        f"{type(processor).__name__} does more than resize, crop and normalise, so ictool cannot repeat it. "
        "For exact figures give its output as the data: an .npz file of floats, or file.py:callable."
    )
    return replace(model, image_messages=(doubt(Doubt.PREPROCESSING, notice),))


def _with_text_limits(model: Model, folder: Path, trust: bool) -> Model:
    settings: Any = model.module.config
    pad_id, vocabulary = (getattr(settings, name, None) for name in ("pad_token_id", "vocab_size"))
    limits = TextLimits(_longest_input(model.module, settings), None, vocabulary, pad_id, trust, folder)
    # With no padding token, as GPT-2 has by default, transformers refuses a batch of several rows.
    return replace(model, text_limits=limits, fixed_batch=1 if pad_id is None else None)


def _longest_input(module: torch.nn.Module, settings: Any) -> int | None:
    positions = getattr(settings, "max_position_embeddings", None)
    if not isinstance(positions, int) or positions < 1:
        return None
    # RoBERTa and its kin number positions from just past the padding index.
    tables = [layer for name, layer in module.named_modules() if name.endswith("position_embeddings")]
    padding = getattr(tables[0], "padding_idx", None) if tables else None
    return positions if padding is None else positions - int(padding) - 1


@contextmanager
def quietly(transformers: Any, source: str, remedy: str) -> Iterator[None]:
    """Without transformers' progress bars and advice, and with its errors as refusals."""
    logging = transformers.utils.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{source}: transformers cannot load it ({first_line(error)}). {remedy}") from error
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
