"""Rules, slices and `predict`, which a prompted model gets from the one pipeline."""

import csv
from pathlib import Path

import pytest
import torch

from tests.language.models import ANSWERS, ASK, PROMPT, load, save_job, save_model, save_rows, scores, sentences
from tests.language.test_maps import by_the_manual

NEW = sentences(12, seed=2)
PROMPTS = [PROMPT.format(each) for each in NEW]


def predicted(ictool, model, *flags):
    save_rows({"id": range(len(NEW)), "text": NEW}, "new.csv")
    outcome = ictool("predict", model, "--data", "new.csv", "-o", "new.out.csv", "--force", *flags)
    assert outcome.status == 0, outcome.stderr
    with Path("new.out.csv").open(encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    assert [int(each["id"]) for each in lines] == list(range(len(NEW)))
    return torch.tensor([[float(each[f"probability_{name}"]) for name in ANSWERS] for each in lines]).double()


@pytest.mark.parametrize("output", ["written", "map.ictool"])
def test_predict_takes_the_prompt_and_the_rule_from_the_record(ictool, output):
    save_model()
    save_job(rows=200)
    flags = ("--mode", "vector", "--decide", "coverage=0.8", "--by", "class", "-o", output, "--json")
    report = ictool("calibrate", "model", *ASK, *flags).json
    assert report["decision"]["rule"] == "coverage"
    assert 0.65 < report["results"][-1]["metrics"]["coverage"] < 0.95
    before = scores(load("model"), PROMPTS)
    after = scores(load(output), PROMPTS) if output == "written" else by_the_manual(before, output)
    torch.testing.assert_close(predicted(ictool, output), after.softmax(1), rtol=0, atol=2e-5)
    assert "decision" in Path("new.out.csv").read_text("utf-8").splitlines()[0]


def test_predict_runs_an_uncalibrated_model_and_rounds_as_it_does(ictool):
    save_model(dtype=torch.bfloat16)
    expected = scores(load("model", torch.bfloat16), PROMPTS).softmax(1)
    gaps = (predicted(ictool, "model", *ASK[2:], "--batch-size", 1) - expected).abs().amax(1)
    assert gaps.median() < 1e-6  # a sum in another order may round the other way now and then
    assert gaps.max() < 0.05
