"""A model as transformers' `save_pretrained` writes it, to classify images, texts, pixels or tokens."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from ic_tool.backends.torch.code_digest import code_digest
from ic_tool.backends.torch.model import MaskLabels, Model, TextLimits, named_tensors, running_dtype, stored_dtype
from ic_tool.backends.torch.signatures import eager_signature
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.folder import read_json
from ic_tool.core.choices import Exif, Task
from ic_tool.core.errors import InputError, first_line, listing
from ic_tool.core.messages import Doubt, doubt, note
from ic_tool.core.user_code import import_extra
from ic_tool.integrations.image_processor import with_processor

TASKS = {
    "single_label_classification": Task.MULTICLASS,
    "multi_label_classification": Task.MULTILABEL,
    "regression": Task.REGRESSION,
}
_FOR_TEXT = ("ForSequenceClassification", "ForTokenClassification")
DETECTORS = "ForObjectDetection"
_CLASSIFIERS = ("ForImageClassification", *_FOR_TEXT, "ForSemanticSegmentation", DETECTORS)
_WRITERS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "MarianMTModel")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_POSITION_TABLES = ("position_embeddings", "embed_positions", "positions_embed", "pos_encoding", "wpe")
_ENDS = 256  # values at each end of a tensor, which tell it from the others without reading it all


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


def is_language_model(model: Model) -> bool:
    return str(model.architecture).endswith(_WRITERS) and model.text_limits.home is not None


def dtype_for(kind: Any, checkpoint: Checkpoint) -> torch.dtype:
    """A language model may be too large for any other dtype than its own."""
    return (stored_dtype if kind.__name__.endswith(_WRITERS) else running_dtype)(checkpoint)


def with_preprocessing(model: Model, transformers: Any, folder: Path, trust: bool) -> Model:
    if any(kind in str(model.architecture) for kind in (*_FOR_TEXT, *_WRITERS)):
        return _with_text_limits(model, folder, trust)
    return model if DETECTORS in str(model.architecture) else _with_images(model, transformers, folder, trust)


def from_pretrained(kind: Any, folder: Path, dtype: torch.dtype, **arguments: object) -> tuple[Any, list[str]]:
    """The module, and the tensors that transformers has filled at random, for want of weights of their shape."""
    is_old = TorchVersion(import_module("transformers").__version__) < "4.56"
    arguments |= {"torch_dtype" if is_old else "dtype": dtype, "local_files_only": True}
    module, outcome = kind.from_pretrained(folder, ignore_mismatched_sizes=True, output_loading_info=True, **arguments)
    misshapen = (each if isinstance(each, str) else each[0] for each in outcome["mismatched_keys"])
    return module, sorted([*outcome["missing_keys"], *misshapen])


def class_name(configuration: Mapping[str, Any], folder: Path) -> str:
    names = [str(name) for name in configuration.get("architectures") or ()]
    if not (names and any(kind in names[0] for kind in (*_CLASSIFIERS, *_WRITERS))):
        raise InputError(
            f"{folder}: holds {listing(names) or 'a model that config.json does not name'}, which does not classify "
            f"images or texts. Give a {' or '.join(f'...{kind}' for kind in _CLASSIFIERS)} model, or a language model."
        )
    return names[0]


def _remote_class(reference: str, folder: Path) -> Any:
    from transformers.dynamic_module_utils import get_class_from_dynamic_module

    return get_class_from_dynamic_module(reference, folder, local_files_only=True)


def _load(kind: Any, settings: Any, checkpoint: Checkpoint) -> Model:
    dtype = dtype_for(kind, checkpoint)
    module, unfilled = from_pretrained(kind, checkpoint.path, dtype, config=settings)
    if unfilled:
        raise InputError(
            f"{checkpoint.path}: has no weights for {listing(unfilled, 4)} in the shapes that config.json gives. "
            "Save the model again with save_pretrained."
        )
    module.eval().requires_grad_(False)
    return as_model(checkpoint, module, _located(module, checkpoint, dtype), dtype)


def _located(module: torch.nn.Module, checkpoint: Checkpoint, dtype: torch.dtype) -> dict[str, str]:
    """Where each stored tensor went. transformers renames some as it loads them, and splits or joins others."""

    def ends(tensor: Tensor) -> tuple[object, ...]:
        flat = tensor.detach().flatten()
        return tensor.shape, torch.cat([flat[:_ENDS], flat[-_ENDS:]]).to(dtype).double().numpy().tobytes()

    live = {path: ends(tensor) for path, tensor in named_tensors(module).items()}
    stored = {name: ends(tensor.view()) for name, tensor in checkpoint.stored.items()}
    found = {name: name for name in stored if live.get(name) == stored[name]}
    free = defaultdict(list)
    for path in sorted(live.keys() - found.keys()):
        free[live[path]].append(path)
    for name in stored:
        if name not in found and (paths := free[stored[name]]):
            found[name] = get_close_matches(name, [each for each in paths if each.endswith(name)] or paths, 1, 0)[0]
            paths.remove(found[name])
    return found


def as_model(
    checkpoint: Checkpoint, module: Any, attributes: Mapping[str, str], dtype: torch.dtype, below: str = ""
) -> Model:
    """`below` is a digest of any weights that are not the checkpoint's."""
    settings = module.config
    labels = tuple(str(label) for _, label in sorted((settings.id2label or {}).items()))
    is_named = labels != tuple(f"LABEL_{index}" for index in range(len(labels))) and len(labels) > 1
    task = TASKS.get(settings.problem_type)
    described = json.dumps(settings.to_diff_dict() | {"_name_or_path": None}, sort_keys=True, default=str)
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


def _with_images(model: Model, transformers: Any, folder: Path, trust: bool) -> Model:
    settings: Any = model.module.config
    size = getattr(settings, "image_size", None) or 224
    shape = (getattr(settings, "num_channels", 3), *(size if isinstance(size, Sequence) else (size, size)))
    void = getattr(settings, "semantic_loss_ignore_index", None)
    ignored = (void,) if void and settings.num_labels > 2 else ()
    # Its pipelines turn each photo, and so does `datasets`, which such models are trained from.
    model = replace(model, input_shape=shape, mask_labels=MaskLabels(ignored), exif=Exif.TURN)
    if not (files := [folder / name for name in PROCESSOR_FILES if (folder / name).exists()]):
        return model
    try:
        load = transformers.AutoImageProcessor.from_pretrained
        processor = load(folder, trust_remote_code=trust, local_files_only=True)
        images = with_processor(processor, shape[0])
    except Exception as error:  # it is not needed for data that is preprocessed already
        remedy = "add --trust" if "trust_remote_code" in str(error) else "fix that, or give its output as the data"
        text = f"{files[0]}: is not used, since it fails ({first_line(error)}). If production uses it, {remedy}."
        return replace(model, image_messages=(doubt(Doubt.PREPROCESSING, text),))
    return replace(model, images=images, mask_labels=_mask_labels(processor, files[0]) or model.mask_labels)


def _mask_labels(processor: Any, file: Path) -> MaskLabels | None:
    """transformers 5 passes over the key "reduce_labels", under which the published SegFormers were trained."""
    written = read_json(file)
    if written.get("reduce_labels") and written.get("do_reduce_labels") is False:
        text = (
            f'{file}: has "reduce_labels": true and "do_reduce_labels": false, and masks are read by the second. '
            "Keep only the one that the model was trained under: if true, 0 in its masks was no label."
        )
        return MaskLabels((255,), 0, (doubt(Doubt.LABELS, text),))
    if written.get("reduce_labels") or getattr(processor, "do_reduce_labels", False):
        said = note(f"{file.parent}: as its processor says, 0 in a mask is no label, and 1 is the first class.")
        return MaskLabels((255,), 1, (said,))
    return None


def _with_text_limits(model: Model, folder: Path, trust: bool) -> Model:
    whole: Any = model.module.config
    settings = whole.get_text_config()
    pad_id, vocabulary, positions = (
        getattr(settings, name, None) for name in ("pad_token_id", "vocab_size", "max_position_embeddings")
    )
    usual = positions if isinstance(positions, int) and positions > 0 else None
    limits = TextLimits(usual and _longest_input(model.module, usual), None, vocabulary, pad_id, trust, folder, usual)
    # With no padding token, as GPT-2 has by default, transformers refuses a batch of several rows.
    return replace(model, text_limits=limits, fixed_batch=1 if pad_id is None else None)


def _longest_input(module: torch.nn.Module, positions: int) -> int | None:
    """None for a model with no table of positions: DeBERTa-v3's are relative, and Llama's rotary."""
    for name, layer in module.named_modules():
        if name.endswith(_POSITION_TABLES):
            # RoBERTa and its kin number positions from just past the padding index.
            padding = getattr(layer, "padding_idx", None) if name.endswith("position_embeddings") else None
            return positions if padding is None else positions - int(padding) - 1
    tensors = named_tensors(module)  # none, where a graph stands in for the network and so nothing is known
    return positions if not tensors or any(name.endswith(_POSITION_TABLES) for name in tensors) else None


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
