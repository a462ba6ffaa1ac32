"""What no head can hold, as a map of the scores: whole answers, each row's own, NLI, and any model under -o."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tests.command import save_linear
from tests.command import save_rows as save_arrays
from tests.language.models import (
    ASK,
    PROMPT,
    SAVE,
    VOCABULARY,
    assert_predicted,
    biased_labels,
    load,
    save_job,
    save_model,
    save_rows,
    scores,
    sentences,
    tokenizer_of,
    transformers,
)
from tests.reference import draw_labels, noted, warned

VECTOR = ("--mode", "vector")


def by_the_manual(logits, path, **options):
    page = (Path(__file__).parents[2] / "docs/scores.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    return torch.from_numpy(names["calibrated"](logits.numpy(), path=path, **options)).log()


@pytest.mark.parametrize("family", ["llama", "bart"])
def test_answers_that_share_a_first_token_are_scored_whole(ictool, family):
    save_model(family)
    answers, texts = ("very good", "very bad", "not very dull"), sentences(80)
    logits = scores(load("model"), [PROMPT.format(each) for each in texts], answers)
    save_rows({"text": texts, "label": [answers[each] for each in biased_labels(logits)]})
    ask = (*ASK[:-1], ",".join(answers))
    assert "Pass -o NAME.ictool" in ictool("calibrate", "model", *ask, "-o", "folder").refusal

    outcome = ictool("calibrate", "model", *ask, *VECTOR, *SAVE)
    assert outcome.json["outputs"] == ["model.map.ictool"]
    assert "share their first token" in noted(outcome)
    assert_predicted(by_the_manual(logits, "model.map.ictool"))
    again = ictool("evaluate", "model.map.ictool", "--data", "rows.csv", "--baseline", "model", "--json").json
    expected = [each["metrics"]["nll"] for each in (outcome.json["results"][0], outcome.json["results"][-1])]
    assert [each["metrics"]["nll"] for each in again["results"]] == pytest.approx(expected)


def test_rows_have_answers_of_their_own_and_not_all_as_many(ictool):
    save_model()
    texts = sentences(60)
    options = [(f"{each} good", "bad", "" if row % 3 else "the film") for row, each in enumerate(sentences(60, 1))]
    options = [(each[0].partition(" ")[0] + " good", *each[1:]) for each in options]
    logits = scores(load("model"), [PROMPT.format(each) for each in texts], options)
    labels = draw_labels(logits / 4)
    table = {"text": texts, **dict(zip("abc", zip(*options, strict=True), strict=True))}
    save_rows(table | {"answerKey": ["ABC"[each] for each in labels]})
    ask = (*ASK[:-1], "{a},{b},{c}")
    report = ictool("calibrate", "model", *ask, "-o", "map.ictool", *SAVE).json
    assert report["mode"] == "T"
    assert_predicted(logits / report["temperature"])
    assert_predicted(by_the_manual(logits, "map.ictool"))

    save_rows(table | {"label": ["A"] * 50 + ["B"] * 10})
    two = ictool("calibrate", "model", *ASK[:-1], "{a},{b}", "--dry-run", "--accept", "labels", "--json")
    assert two.json["mode"] in ("T", "none")  # the first place is no better on new rows

    save_rows(table | {"label": ["C"] * 60})
    assert 'line 3: its label is "c", and that answer is empty' in ictool("evaluate", "model", *ask).refusal
    save_rows(table | {"b": [""] * 60, "label": ["A"] * 60})
    assert "line 3: has fewer than two answers" in ictool("evaluate", "model", *ask).refusal


@pytest.mark.parametrize(("family", "why"), [("gemma2", "capped"), ("t5", "in a T5 that setting also scales")])
def test_a_head_that_cannot_be_written_is_refused_by_name_and_gets_a_map(ictool, family, why):
    save_model(family)
    _, logits, _ = save_job(rows=60)
    assert why in ictool("calibrate", "model", *ASK, "-o", "folder").refusal
    assert ictool("calibrate", "model", *ASK, *VECTOR, *SAVE).json["outputs"] == ["model.map.ictool"]
    assert_predicted(by_the_manual(logits, "model.map.ictool"))


@pytest.mark.parametrize("saved", [None, ["lm_head"]])
def test_an_adapter_takes_the_rows_if_it_has_a_head_and_else_a_map(ictool, saved):
    peft = pytest.importorskip("peft")
    save_model(folder="base")
    base, tokenizer = load("base")
    settings = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, modules_to_save=saved)
    (adapted := peft.get_peft_model(base, settings).eval().requires_grad_(False)).save_pretrained("adapter")
    texts = sentences(60)
    logits = scores((adapted, tokenizer), prompts := [PROMPT.format(each) for each in texts])
    save_rows({"text": texts, "label": biased_labels(logits).tolist()})
    (output,) = ictool("calibrate", "adapter", *ASK, *VECTOR, *SAVE).json["outputs"]
    assert output == ("adapter.calibrated" if saved else "adapter.map.ictool")
    if saved:
        assert_predicted(scores((peft.PeftModel.from_pretrained(load("base")[0], output), tokenizer), prompts))
    else:
        assert_predicted(by_the_manual(logits, output))


def test_an_nli_model_is_scored_as_its_pipeline_scores_it(ictool):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    names = dict(enumerate(["contradiction", "entailment", "neutral"]))
    settings = transformers.BertConfig(
        vocab_size=VOCABULARY, **sizes, id2label=names, initializer_range=0.4, pad_token_id=1
    )
    settings.label2id = {name: place for place, name in names.items()}
    transformers.BertForSequenceClassification(settings).save_pretrained("model")
    tokenizer_of().save_pretrained("model")
    texts, answers = sentences(60), ["film", "the plot", "dull"]
    found = transformers.pipeline("zero-shot-classification", "model")(texts, answers, hypothesis_template="very {}.")
    logits = (
        torch.tensor([[row["scores"][row["labels"].index(each)] for each in answers] for row in found]).double().log()
    )
    save_rows({"text": texts, "label": biased_labels(logits).tolist()})
    ask = ("--data", "rows.csv", "--prompt", "very {answer}.", "--answers", ",".join(answers))
    ictool("evaluate", "model", *ask, *SAVE)
    assert_predicted(logits)
    assert ictool("calibrate", "model", *ask, *VECTOR, "--json").json["outputs"] == ["model.map.ictool"]
    ictool("evaluate", "model.map.ictool", "--data", "rows.csv", *SAVE)
    assert len(assert_predicted(by_the_manual(logits, "model.map.ictool"))) == 30
    assert "the prompt is its hypothesis" in ictool("evaluate", "model", *ASK).refusal


def save_classifier(*last):
    net = nn.Sequential(nn.Linear(4, 3), *last).eval().requires_grad_(False)
    net[0].weight *= 4
    torch.jit.script(net).save("model.pt")
    x = torch.randn(600, 4)
    save_arrays("val.npz", x, y := draw_labels(net[0](x) / 3))
    return net(x), y


@pytest.mark.parametrize(("last", "kind"), [((), "logits"), ((nn.Softmax(1),), "probabilities")])
def test_any_model_gets_a_map_that_runs_with_it_or_on_its_saved_scores(ictool, last, kind):
    outputs, y = save_classifier(*last)
    report = ictool("calibrate", "model.pt", "--data", "val.npz", *VECTOR, "-o", "map.ictool", "--json").json
    assert {each.name for each in Path().iterdir()} == {"model.pt", "val.npz", "map.ictool"}
    assert report["verdict"] == "improved"
    expected = float(nn.functional.nll_loss(by_the_manual(outputs, "map.ictool", kind=kind), y))
    np.savez("scores.npz", x=outputs.numpy(), y=y.numpy())
    for data in (("val.npz", "--all-rows"), ("scores.npz", "--scores", kind)):
        assert ictool("evaluate", "map.ictool", "--data", *data, "--json").metrics["nll"] == pytest.approx(
            expected, 1e-5
        )
    assert ictool("fold", "model.pt", "map.ictool").status == 0
    assert ictool("evaluate", "model.calibrated.pt", "--data", "val.npz", "--json").metrics["nll"] == pytest.approx(
        expected, 1e-5
    )


def test_a_map_notices_that_its_model_is_gone_or_has_changed(ictool):
    save_classifier()
    assert (
        "the model's own record"
        in ictool("calibrate", "model.pt", "--data", "val.npz", "-o", "model.pt.ictool").refusal
    )
    assert ictool("calibrate", "model.pt", "--data", "val.npz", "-o", "map.ictool").status == 0
    shutil.move("model.pt", "moved.pt")
    evaluate = ("evaluate", "map.ictool", "--data", "val.npz", "--json")
    assert "--arch-arg model=PATH" in ictool(*evaluate).refusal
    assert not warned(ictool(*evaluate, "--arch-arg", "model=moved.pt"))
    save_classifier()
    assert "was fitted on other weights" in warned(ictool(*evaluate))


def test_a_regression_gets_a_map_of_its_values(ictool):
    x = torch.randn(400, 4)
    save_linear("model.pt", torch.ones(1, 4))
    save_arrays("val.npz", x, 0.8 * x.sum(1) + 0.5 + 0.3 * torch.randn(400))
    outcome = ictool("calibrate", "model.pt", "--data", "val.npz", "-o", "map.ictool", "--json")
    assert outcome.metrics["rmse"] == pytest.approx(0.3, abs=0.05)
    assert ictool("evaluate", "map.ictool", "--data", "val.npz", "--json").metrics == pytest.approx(outcome.metrics)
