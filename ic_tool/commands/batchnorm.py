"""A copy of a model with fresh BatchNorm statistics, loaded as the output will be."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from ic_tool.backends.torch.batch_statistics import estimate_statistics
from ic_tool.checkpoints.onnx_file import OnnxCheckpoint
from ic_tool.commands.prepare import network_of, prepare_like
from ic_tool.commands.run import Run, model_options
from ic_tool.core import ranks
from ic_tool.core.calibration import StatisticChange
from ic_tool.core.messages import Doubt
from ic_tool.data.rows import Rows
from ic_tool.loading.live_module import ModuleWeights, load_live
from ic_tool.loading.load_model import load_model
from ic_tool.pipeline.predictor import Predictor


class Renormaliser:
    def __init__(self, run: Run, trust: bool, cleanup: ExitStack) -> None:
        self._run, self._options, self._cleanup = run, model_options(run.settings, trust), cleanup
        self._changes: tuple[StatisticChange, ...] = ()
        self._has_other_outputs = False

    def __call__(self, predictor: Predictor, rows: Rows) -> Predictor | str:
        network = network_of(predictor.capturer)
        checkpoint = network.model.checkpoint
        if checkpoint.holds == "adapter":
            return f"{network.name} is an adapter, and the statistics belong to its base model"
        if isinstance(checkpoint, OnnxCheckpoint):
            return f"{network.name} is run by onnxruntime, which shows no statistics. Use the PyTorch checkpoint"
        with self._run.progress("BatchNorm statistics", len(rows)) as advance:
            statistics = ranks.agree(estimate_statistics(network, predictor.capturer.batches(rows), advance))
        if not statistics:
            return f"{network.name} has no BatchNorm layer, or its statistics are frozen into other weights"
        for name, values in statistics.items():
            if not values.isfinite().all():
                return f"the new {name} does not fit in {str(values.dtype).removeprefix('torch.')}"
        self._changes = tuple(StatisticChange(name, checkpoint.tensors[name], new) for name, new in statistics.items())
        self._has_other_outputs = "" not in network.head_names
        if isinstance(checkpoint, ModuleWeights):
            model = load_live(checkpoint.changed(statistics), network.name)
        else:
            # The copy is mapped into memory, and Windows removes no such file.
            folder = self._cleanup.enter_context(TemporaryDirectory(prefix="ictool-", ignore_cleanup_errors=True))
            checkpoint.write(statistics, copy := Path(folder, checkpoint.path.absolute().name))
            model = load_model(copy, self._options.for_a_copy_of(network.model))
        return prepare_like(self._run, model, predictor, rows)

    def chosen(self) -> tuple[StatisticChange, ...]:
        """What to record, once the copy has won."""
        if self._has_other_outputs:
            self._run.messages.doubt(
                Doubt.MODEL,
                "The new BatchNorm statistics change the model's other outputs too, and only this one was measured. "
                "Evaluate each with its --head.",
            )
        return self._changes
