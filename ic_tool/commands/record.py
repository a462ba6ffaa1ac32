"""What `calibrate` keeps in the `.ictool` file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ic_tool.commands.make_report import provenance
from ic_tool.commands.run import Run
from ic_tool.core.calibration import Calibration
from ic_tool.core.deployment import CLASSIFIER_LOSSES, Columns
from ic_tool.core.paths import without_outer_folders
from ic_tool.core.preprocessing import TextSettings, Tokenizer
from ic_tool.data.splits import Splits
from ic_tool.pipeline.conclude import Calibrated
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.seen_rows import recorded_ids
from ic_tool.report.base_names import base_namer


def record_of(run: Run, predictor: Predictor, splits: Splits, result: Calibrated, read: Sequence[Path]) -> Calibration:
    """All but the heads."""
    fit, preprocessing = result.fit, predictor.capturer.preprocessing
    results, deployment, shorten = result.measured.results, run.dataset.deployment, base_namer(read)
    loss = None if deployment.loss in CLASSIFIER_LOSSES else deployment.loss
    facts = {"chosen": fit.chosen, "rows": splits.rule, **provenance(run, predictor)}
    return Calibration(
        (),
        predictor.labelling.task,
        fit.mode,
        fit.temperature,
        fit.penalty,
        fit.feature_scale,
        fit.feature_offset,
        preprocessing.images,
        preprocessing.guessed,
        text=_text_settings(preprocessing.tokenizer) if preprocessing.tokenizer else TextSettings(),
        deployment=replace(deployment, prior=results.prior.shares if results.prior else deployment.prior, loss=loss),
        threshold=results.results[-1].threshold,
        decision=results.results[-1].decision,
        labelling=predictor.labelling,
        used_rows=recorded_ids([splits.validation, splits.for_rule, splits.left_out, result.train_rows]),
        reported_rows=recorded_ids([] if splits.in_sample else [splits.test]),
        provenance={name: shorten(value) for name, value in facts.items()},
        align_corners=getattr(predictor.matcher, "align_corners", None),
        columns=_columns(run, predictor, splits),
        accepted=run.messages.accepted,
        guess_was_tried=fit.mode != "none" and bool(preprocessing.other_readings),
    )


def _columns(run: Run, predictor: Predictor, splits: Splits) -> Columns:
    """Several columns of scores are found again by their classes' names, and a lone one only by its own."""
    columns, encoding = run.dataset.columns, splits.test.sources[0].encoding
    if run.settings.scores:
        return replace(columns, encoding=encoding if predictor.backend.head.width == 1 else None)
    return replace(columns, classes=run.dataset.classes, encoding=encoding)


def _text_settings(tokenizer: Tokenizer) -> TextSettings:
    source = tokenizer.source
    is_folder = source and Path(source).is_dir()
    return TextSettings(f"./{without_outer_folders(Path(str(source)))}" if is_folder else source, tokenizer.max_length)
