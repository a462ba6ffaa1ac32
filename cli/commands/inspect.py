from collections import Counter
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import typer

from ic_tool.commands.settings import Settings
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import note

from .. import options as o
from ..file_settings import is_from_a_found_file
from ..results import show_facts
from .shared_flags import with_settings

if TYPE_CHECKING:
    from ic_tool.commands.inspect import HeadFacts, Inspection

EXAMPLES = """Examples:

ictool inspect model.pt

ictool inspect weights.safetensors --arch timm:resnet18
"""


@with_settings("inspect")
def inspect(
    context: typer.Context,
    settings: Settings,
    model: o.Models = None,
    data: o.Data = None,
    trust: o.Trust = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    verbose: o.Verbose = False,
) -> None:
    """Show a checkpoint's format, architecture and head, and what to run next."""
    if not model or len(model) > 1:
        raise InputError('inspect takes one model. Name it, or set "model" in ictool.yaml.')
    from ic_tool.commands.inspect import inspect as run
    from ic_tool.loading.architectures import is_user_code
    from ic_tool.report.json_format import decision_fields

    # People inspect what they do not trust yet, and its folder may come with an ictool.yaml.
    named = {"arch": settings.arch, "data": data}
    code = [
        name for name, value in named.items() if value and is_user_code(value) and is_from_a_found_file(context, name)
    ]
    notes = [
        note(f"ictool.yaml names the code {named[name]}, which is not run. To run it, pass --{name} {named[name]}.")
        for name in code
    ]
    found = run(
        model[0],
        replace(settings, arch=None, arch_arg=()) if "arch" in code else settings,
        data=None if "data" in code else data,
        trust=trust,
        _messages=notes,
        _runs_programs=not is_from_a_found_file(context, "model"),
    )
    failure = "" if found.passed else f"Failed, under --fail-on-warning: a doubt is open ({', '.join(found.doubts)})."
    show_facts(
        "inspect", asdict(found) | {"decision": decision_fields(found.decision)}, _pairs(found), as_json, found, failure
    )


def _pairs(found: "Inspection") -> list[tuple[str, str]]:
    rates = Counter(found.dropout_rates or ())
    dropout = ", ".join(f"{count} at rate {rate:g}" for rate, count in rates.items())
    pairs = {
        "Model": found.model,
        "Format": found.format,
        "Architecture": found.architecture or ("in the file" if found.dropout_rates is not None else "unknown"),
        "Dtype": found.dtype,
        "Task": found.task,
        "Classes": found.classes and listing(found.classes),
        "Preprocessing": found.preprocessing,
        "Head": _head(found.head) if found.head else "unknown",
        "Dropout": "unknown"
        if found.dropout_rates is None
        else dropout or ("learned" if found.learned_dropout_rates else "none"),
        "Learned rates": "\n".join(f"{rate:.3f} in layer {name}" for name, rate in found.learned_dropout_rates.items()),
        "BatchNorm layers": str(found.batch_norm_layers or "none"),
        "Calibrated": f"yes, in mode {found.calibrated}" if found.calibrated else "no",
        "Modes": ", ".join(found.modes) or ("none" if found.head else "unknown"),
        "Next": found.next_command,
    }
    if facts := found.calibration:
        pairs = {name: pairs[name] for name in ("Model", "Format", "Task", "Classes", "Preprocessing", "Calibrated")}
        pairs |= {
            "Takes": f"{found.head.width} {facts.scores} a row" if facts.scores and found.head else None,
            "Columns": listing(facts.columns, 20) if facts.columns else None,
            "Smoothing": f"{facts.smoothing:g}" if facts.smoothing else None,
            "Temperature": f"{facts.temperature:.6g}",
            "Threshold": f"{facts.threshold:.6g}" if facts.threshold else None,
            "Prior": listing([f"{each:.4g}" for each in facts.prior]) if facts.prior else None,
            "Tensors": ", ".join(facts.tensors),
            "Next": found.next_command,
        }
    if decision := found.decision:
        rule = f"{decision}, at {listing([*map(repr, decision.thresholds)], 20)}"
        del pairs["Next"]
        pairs |= {"Rule": rule, "Next": found.next_command}
    return [(name, value) for name, value in pairs.items() if value]


def _head(head: "HeadFacts") -> str:
    if not head.layers:
        return f"cannot be changed: {head.limit}"
    shape = f"{head.width} features to {head.outputs} outputs" if head.width else f"{head.outputs} outputs"
    then = "" if head.activation == "none" else f", then {head.activation}"
    limit = f"\ncan only be scaled: {head.limit}" if head.limit else ""
    return f"{', '.join(head.layers)}: {shape}{'' if head.bias else ', no bias'}{then}{limit}"
