"""`--batchnorm`: a copy of a model with fresh BatchNorm statistics, loaded as the output will be."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from ic_tool.backends.backend import naming_source
from ic_tool.backends.torch.batch_statistics import estimate_statistics
from ic_tool.checkpoints.onnx_file import OnnxCheckpoint
from ic_tool.commands.prepare import network_of, prepare_like
from ic_tool.commands.run import Run, model_options
from ic_tool.core import ranks
from ic_tool.core.calibration import StatisticChange
from ic_tool.core.messages import Doubt
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits, sample
from ic_tool.loading.live_module import ModuleWeights, load_live
from ic_tool.loading.load_model import load_model
from ic_tool.pipeline.other_features import OtherFeatures
from ic_tool.pipeline.predictor import Predictor

_ROWS, _ROWS_WITH_POSITIONS = (100, 10_000), (10, 500)  # the fewest, and the most


class _NotTriedError(Exception):
    pass


def with_fresh_statistics(
    run: Run, original: Predictor, splits: Splits, trust: bool, cleanup: ExitStack
) -> tuple[OtherFeatures | None, tuple[StatisticChange, ...]]:
    try:
        kind, rows = _rows(run, original, splits)
        with naming_source(rows.sources[0].name):
            fresh, changes = _copy(run, original, rows, trust, cleanup)
    except _NotTriedError as why:
        run.messages.note(f"--batchnorm: {why}. Only the head was calibrated.")
        return None, ()
    description = f"BatchNorm's statistics were estimated afresh from {len(rows):,} {kind} rows"
    return OtherFeatures("BatchNorm", fresh, f"{kind} rows' inputs", description), changes


def check_other_outputs(run: Run, original: Predictor) -> None:
    """Once the copy has won."""
    if "" not in network_of(original.capturer).head_names:
        run.messages.doubt(
            Doubt.MODEL,
            "The new BatchNorm statistics change the model's other outputs too, and only this one was measured. "
            "Evaluate each with its --head.",
        )


def _rows(run: Run, original: Predictor, splits: Splits) -> tuple[str, Rows]:
    if splits.validation is None:
        raise _NotTriedError("there are no held-out rows to judge new statistics on")
    if original.threshold is not None:
        raise _NotTriedError("new statistics would change the ranking that --threshold keeps")
    fewest, most = _ROWS_WITH_POSITIONS if original.labelling.position_axes else _ROWS
    if run.dataset.unlabeled is not None:
        kind, rows = "unlabeled", run.dataset.unlabeled_rows()
    else:
        kind, rows = ("validation", splits.validation) if splits.train is None else ("training", splits.train)
    if len(rows) < fewest:
        raise _NotTriedError(
            f"{len(rows):,} {kind} rows are too few for new statistics. --unlabeled can give {fewest} or more"
        )
    rows = sample(rows, most, run.seed)
    return kind, rows.take(torch.randperm(len(rows), generator=torch.Generator().manual_seed(run.seed)))


def _copy(
    run: Run, original: Predictor, rows: Rows, trust: bool, cleanup: ExitStack
) -> tuple[Predictor, tuple[StatisticChange, ...]]:
    network = network_of(original.capturer)
    checkpoint = network.model.checkpoint
    if checkpoint.holds == "adapter":
        raise _NotTriedError(f"{network.name} is an adapter, and the statistics belong to its base model")
    if isinstance(checkpoint, OnnxCheckpoint):
        raise _NotTriedError(
            f"{network.name} is run by onnxruntime, which shows no statistics. Use the PyTorch checkpoint"
        )
    with run.progress("BatchNorm statistics", len(rows)) as advance:
        statistics = ranks.agree(estimate_statistics(network, original.capturer.batches(rows), advance))
    if not statistics:
        raise _NotTriedError(f"{network.name} has no BatchNorm layer, or its statistics are frozen into other weights")
    for name, values in statistics.items():
        if not values.isfinite().all():
            raise _NotTriedError(f"the new {name} does not fit in {str(values.dtype).removeprefix('torch.')}")
    if isinstance(checkpoint, ModuleWeights):
        model = load_live(checkpoint.changed(statistics), network.name)
    else:
        # The copy is mapped into memory, and Windows removes no such file.
        folder = cleanup.enter_context(TemporaryDirectory(prefix="ictool-", ignore_cleanup_errors=True))
        checkpoint.write(statistics, copy := Path(folder, checkpoint.path.absolute().name))
        model = load_model(copy, model_options(run.settings, trust).for_a_copy_of(network.model))
    changes = tuple(StatisticChange(name, checkpoint.tensors[name], new) for name, new in statistics.items())
    return prepare_like(run, model, original, rows), changes
