"""Finding the head for `fold` and `inspect`, which need no data."""

from dataclasses import dataclass
from pathlib import Path

import torch

from ic_tool.backends.backend import PROBE_ROWS
from ic_tool.backends.torch.detector import NetworkDetector
from ic_tool.backends.torch.layers import Layer
from ic_tool.backends.torch.model import Model, UnknownArchitectureError
from ic_tool.backends.torch.network import Network
from ic_tool.backends.torch.readouts import LinearReadout, Readout
from ic_tool.checkpoints.checkpoint import Checkpoint
from ic_tool.checkpoints.formats import open_checkpoint
from ic_tool.commands.history import calibration_of
from ic_tool.commands.notation import parse_shape
from ic_tool.commands.prepare import network_of, prepare_capturer
from ic_tool.commands.run import start_run
from ic_tool.commands.settings import Settings
from ic_tool.core.errors import InputError, suggestion
from ic_tool.core.messages import Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.preprocessing import Inputs
from ic_tool.core.progress import silent
from ic_tool.integrations.transformers_folder import is_language_model
from ic_tool.loading.detectors import detector_of
from ic_tool.loading.dummy_inputs import UnknownInputError, study_without_data
from ic_tool.loading.load_model import ModelOptions, load_model


@dataclass(frozen=True)
class Lookup:
    """As much as could be learnt. `obstacle` says what stopped it, and which flag gets further."""

    checkpoint: Checkpoint
    model: Model | None = None
    network: Network | None = None
    inputs: Inputs | None = None
    obstacle: InputError | None = None
    read: tuple[Path, ...] = ()  # for the data
    detector: NetworkDetector | None = None

    def readout(self, head: str | None) -> Readout:
        """Where the model cannot be run, a head that the user names is taken at their word."""
        if self.network:
            return self.network.readout
        if head is None:
            raise InputError(
                f"{self.obstacle} Or name the last layer with --head." if not self.model else str(self.obstacle)
            )
        return _named_readout(self.checkpoint, head)


def look_up(
    path: Path, data: Path | str | None, settings: Settings, options: ModelOptions, messages: Messages
) -> Lookup:
    try:
        model = load_model(path, options)
    except UnknownArchitectureError as obstacle:
        checkpoint = open_checkpoint(path, trust=options.trust, weights=options.weights)
        messages.add(*checkpoint.messages)
        return Lookup(checkpoint, obstacle=obstacle)
    messages.add(*model.messages)
    if detector := detector_of(model, options):
        return Lookup(model.checkpoint, model, detector=detector)
    if is_language_model(model):  # its head is far too wide to study
        return Lookup(model.checkpoint, model)
    shape = None if settings.input_shape is None else parse_shape(settings.input_shape)
    try:
        return Lookup(model.checkpoint, model, *study_without_data(model, shape, settings.head))
    except UnknownInputError as obstacle:
        if data is None:
            return Lookup(model.checkpoint, model, obstacle=obstacle)
    # The rows only show the input's shape, so no doubt about them matters.
    with start_run(data, ModelFacts(model.signature, model.classes or ()), settings, silent, Messages()) as run:
        rows = run.dataset.split(run.dataset.last_split)
        capturer = prepare_capturer(
            run, model, calibration_of(model.checkpoint, settings.head, messages), rows, lambda: rows
        )
        return Lookup(
            model.checkpoint,
            model,
            network_of(capturer),
            next(rows.batches(PROBE_ROWS, capturer.preprocessing)),
            read=tuple(run.inputs),
        )


def _named_readout(checkpoint: Checkpoint, head: str) -> LinearReadout:
    shapes = checkpoint.shapes
    matrices = {name.removesuffix(".weight"): name for name, shape in shapes.items() if len(shape) >= 2}
    if (name := head.removesuffix(".weight")) not in matrices:
        raise InputError(
            f'{checkpoint.path}: has no layer "{head}" for --head. {suggestion(head, list(matrices)[::-1])}'
        )
    weight, bias = matrices[name], f"{name}.bias"
    if not weight.endswith(".weight"):
        raise InputError(f"{checkpoint.path}: its names do not tell which bias goes with {head}. Give --input-shape.")
    transposed = len(shapes[weight]) > 2 and shapes.get(bias, shapes[weight])[0] != shapes[weight][0]
    ones = torch.ones(1, shapes[weight][transposed], dtype=torch.float64)
    return LinearReadout((Layer(weight, bias if bias in shapes else None, transposed),), ones, ones, 0 * ones[0])
