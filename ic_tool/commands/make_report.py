"""From what was measured to a report, with its gates judged and its provenance."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ic_tool.commands.run import Run
from ic_tool.core.image_notation import pinning_flags
from ic_tool.metrics.gates import Gate
from ic_tool.metrics.results import Results
from ic_tool.pipeline.measure import Measured
from ic_tool.pipeline.predictor import Predictor
from ic_tool.pipeline.review import review_of
from ic_tool.report.report import Report
from ic_tool.version import VERSION


def provenance(run: Run, predictor: Predictor) -> dict[str, str]:
    images, tokenizer = predictor.capturer.preprocessing.images, predictor.capturer.preprocessing.tokenizer
    facts = {
        "device": run.device.type,
        **predictor.backend.describe(),
        "data": run.dataset.name,
        "preprocessing": images and pinning_flags(images),
        "tokenizer": tokenizer and (tokenizer.source or "the model's own"),
        "max_length": tokenizer and str(tokenizer.max_length),
        **run.dataset.describe(),
        **{
            name: str(value)
            for name, value in vars(run.dataset.deployment).items()
            if value and not isinstance(value, tuple)
        },
        "group": run.dataset.found_group or run.dataset.deployment.group,
        "seed": str(run.seed),
        "limit": run.settings.limit and str(run.settings.limit),
        "versions": f"ictool {VERSION}, torch {torch.__version__}, Python {platform.python_version()}",
    }
    return {name: value for name, value in facts.items() if value}


def report_of(
    run: Run,
    command: str,
    predictor: Predictor,
    measured: Measured,
    gates: Sequence[Gate],
    judged: Results | None = None,
) -> Report:
    """The gates are `judged` on other results where those hold the baseline."""
    report = Report(**vars(measured.results), command=command, provenance=provenance(run, predictor))
    report = replace(report, strict=run.settings.strict, fail_on_warning=run.settings.fail_on_warning)
    if any(Path(each).suffix.lower() == ".html" for each in run.settings.report):
        report = replace(report, review=review_of(measured, predictor.capturer.preprocessing, run.examples))
    return report.with_messages(run.messages).with_gates(gates, judged)
