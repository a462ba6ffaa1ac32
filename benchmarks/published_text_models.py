"""Two published text classifiers on public data: ictool's figures beside those of transformers, row by row.

    python -m benchmarks.published_text_models

It needs the Hugging Face hub, and `text/mnli-matched-1000.tsv` and `text/sst2-validation.tsv` under ICTOOL_DATA_ROOT.
"""

import csv
import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import ic_tool
from benchmarks.downloaded_models import download

PAIRS = "table: {header: [label, premise, hypothesis]}\ntext: {column: [premise, hypothesis], target: label}"
# The model, its data, the rest of its spec, and the place of the label among the columns.
JOBS = (
    ("cross-encoder/nli-MiniLM2-L6-H768", "mnli-matched-1000.tsv", PAIRS, 0),
    ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "sst2-validation.tsv", "", 1),
)


def row_by_row(folder, rows, label_place):
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    texts = (row[:label_place] + row[label_place + 1 :] for row in rows)
    with torch.no_grad():
        logits = torch.cat([model(**tokenizer(*each, return_tensors="pt")).logits for each in texts])
    labels = torch.tensor([int(model.config.label2id.get(row[label_place], row[label_place])) for row in rows])
    return torch.nn.functional.cross_entropy(logits, labels).item(), (logits.argmax(1) == labels).double().mean().item()


def main():
    print("| Model | Rows | Loss | By transformers | Accuracy | By transformers | Warnings |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, file, more, label_place in JOBS:
        original, data = download(name), Path(os.environ["ICTOOL_DATA_ROOT"], "text", file).resolve()
        lines = [line.split("\t") for line in data.read_text("utf-8").splitlines()]
        with TemporaryDirectory() as work:
            spec, written, predictions = (Path(work, each) for each in ("spec.yaml", "written", "predictions.csv"))
            spec.write_text(f"test: {data}\n{more}")
            settings = ic_tool.Settings(predictions=predictions)
            for folder, run in ((original, ic_tool.evaluate), (written, partial(ic_tool.calibrate, output=written))):
                report = run(original, spec, settings)
                with predictions.open() as places:
                    numbers = {int(row["row"].rpartition(" ")[2]) for row in csv.DictReader(places)}
                loss, accuracy = row_by_row(folder, [lines[number - 1] for number in numbers], label_place)
                metrics = report.results[-1].metrics
                label = f"The same, after {report.calibration.chosen}" if report.calibration else f"`{name}`"
                print(
                    f"| {label} | {report.rows:,} | {metrics['nll']:.5f} | {loss:.5f} | {metrics['accuracy']:.2%} "
                    f"| {accuracy:.2%} | {len(report.warnings)} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
