"""Reading which arguments a model takes."""

import inspect
import re
from typing import Any

from torch import nn

from ic_tool.backends.torch.internals import script_class
from ic_tool.core.signature import Signature

_ANY_NUMBER = 64
# Their optional arguments are for other uses than prediction from one input.
_LIBRARIES = re.compile(r"(__torch__\.)?(torch|torchvision|timm|transformers|transformers_modules)\.")
_NOT_AN_INPUT = re.compile(
    r"y|labels?|targets?|h|hx|[hc]_?0|inputs_embeds|(return|output|use)_\w+|\w*(hidden|state|cache|past|_fn)\w*"
)


def eager_signature(module: nn.Module) -> Signature:
    parameters = list(inspect.signature(module.forward).parameters.values())
    kinds = [each.kind for each in parameters]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    optional = [each.name for each in named if each.default is None and _may_be_tensor(each.annotation)]
    return Signature(
        tuple(each.name for each in named),
        frozenset(each.name for each in named if each.default is each.empty),
        _ANY_NUMBER
        if inspect.Parameter.VAR_POSITIONAL in kinds
        else sum(each.kind < each.KEYWORD_ONLY for each in named),
        inspect.Parameter.VAR_KEYWORD in kinds,
        _inputs_among(optional, getattr(module.forward, "__module__", None) or ""),
    )


def script_signature(module: Any) -> Signature:
    arguments = module.forward.schema.arguments[1:]
    optional = [each.name for each in arguments if each.has_default_value() and "Tensor" in str(each.type)]
    return Signature(
        tuple(each.name for each in arguments),
        frozenset(each.name for each in arguments if not each.has_default_value()),
        len(arguments),
        optional_inputs=_inputs_among(optional, script_class(module)),
    )


def exported_signature(program: Any, module: nn.Module) -> Signature:
    """An exported program takes each argument only as it was given: in order, or by name."""
    names = tuple(inspect.signature(module.forward).parameters)
    return Signature(names, frozenset(names), program.call_spec.in_spec.child(0).num_children)


def _may_be_tensor(annotation: object) -> bool:
    return annotation is inspect.Parameter.empty or "Tensor" in str(annotation)


def _inputs_among(optional: list[str], owner: str) -> tuple[str, ...]:
    return () if _LIBRARIES.match(owner) else tuple(name for name in optional if not _NOT_AN_INPUT.fullmatch(name))
