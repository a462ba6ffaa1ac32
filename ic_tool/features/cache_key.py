"""What a row's features depend on, besides the row."""

import hashlib

import torch

from ic_tool.backends.torch.network import Network
from ic_tool.backends.torch.readouts import LinearReadout
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.version import VERSION


def network_digest(network: Network) -> str:
    """Of the network below the head, so that a model and its calibrated copy share their features."""
    model, readout = network.model, network.readout
    head = readout.layer.tensor_names if isinstance(readout, LinearReadout) else ()
    code = (VERSION, str(torch.__version__), model.code_digest, model.input_dtype, network.runner.device.type)
    weights = model.checkpoint.digest(leaving_out=head)
    digest = hashlib.sha256(
        repr((code, weights, network.output, network.activation, head, network.head.width)).encode()
    )
    for _, tensor in sorted((network.stand_ins or {}).items()):
        digest.update(tensor.double().numpy().tobytes())
    return digest.hexdigest()


def cache_key(network: str, preprocessing: Preprocessing, rows_scope: str) -> str:
    tokenizer = preprocessing.tokenizer and preprocessing.tokenizer.digest
    return hashlib.sha256(repr((network, preprocessing.images, tokenizer, rows_scope)).encode()).hexdigest()[:32]
