"""Which of the tensors that a model returns is its prediction."""

from ic_tool.backends.torch.layers import is_layer, stored_origin
from ic_tool.backends.torch.operations import LAYERS
from ic_tool.backends.torch.trace import Call, Trace, Value, upstream
from ic_tool.core.errors import InputError, listing, suggestion

_USUAL_NAMES = ("output.logits", "output.out", "output.output", "output.predictions")


def choose_output(trace: Trace, model_name: str, head: str | None) -> str:
    outputs = {name: value for name, value in trace.outputs.items() if _has_one_vector_a_row(value, trace.rows)}
    if not outputs:
        shapes = listing([tuple(value.tensor.shape) for value in trace.outputs.values()]) or "no floating-point tensor"
        raise InputError(
            f"{model_name}: for {trace.rows} rows it returns {shapes}, not one vector of scores for each row. "
            "ictool takes classifiers and regressors, but not segmentation, detection or language models."
        )
    heads = {name: [_layer_name(call) for call in last_layers(value)] for name, value in outputs.items()}
    if head is not None:
        return _output_of_head(head.removesuffix(".weight"), heads, model_name)
    if usual := [name for name in _USUAL_NAMES if name in outputs]:
        return usual[0]
    # An embedding returned beside the logits lies on the way to them.
    inner = {layer for value in outputs.values() for layer in _inner_layers(value)}
    final = [name for name in outputs if heads[name] and not inner & set(last_layers(outputs[name]))] or list(outputs)
    if len({tuple(heads[name]) for name in final}) > 1:
        names = sorted({layer for name in final for layer in heads[name]})
        raise InputError(f"{model_name}: has several outputs, from {listing(names)}. Choose one with --head NAME.")
    return final[0]


def last_layers(value: Value) -> list[Call]:
    """The linear layers from which a value is reached without passing another."""
    return [call for call in upstream(value, stop=is_layer) if is_layer(call)]


def _inner_layers(value: Value) -> set[Call]:
    return {call for last in last_layers(value) for source in last.sources for call in upstream(source)}


def _has_one_vector_a_row(value: Value, rows: int) -> bool:
    shape = value.tensor.shape
    if not shape:
        return rows == 1
    return shape[0] == rows and sum(size > 1 for size in shape[1:]) <= 1


def _layer_name(call: Call) -> str:
    return (stored_origin(call.arguments[LAYERS[call.name][1]])[0] or "(computed)").removesuffix(".weight")


def _output_of_head(head: str, heads: dict[str, list[str]], model_name: str) -> str:
    for output, layers in heads.items():
        if head in layers:
            return output
    known = sorted({layer for layers in heads.values() for layer in layers})
    raise InputError(f'{model_name}: --head "{head}" is not a last layer of this model. {suggestion(head, known)}')
