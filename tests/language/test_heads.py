"""Answers of one token each, calibrated in the model's own head."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.language.models import (
    ANSWERS,
    ASK,
    PROMPT,
    SAVE,
    assert_predicted,
    load,
    loss,
    save_job,
    save_model,
    save_rows,
    scores,
    sentences,
    tokenizer_of,
    transformers,
)
from tests.reference import noted, warned

TOKENS = [tokenizer_of("$A")(f" {each}").input_ids[0] for each in ANSWERS]
VECTOR = ("--mode", "vector")


def assert_only_rows_differ(original, written, tokens):
    old, new = (load(each)[0].state_dict() for each in (original, written))
    assert [name for name in old if not torch.equal(old[name], new[name])] == ["lm_head.weight"]
    assert (old["lm_head.weight"] != new["lm_head.weight"]).any(1).nonzero()[:, 0].tolist() == sorted(tokens)


@pytest.mark.parametrize(
    ("family", "tied"),
    [
        *((family, tied) for family in ("gpt2", "llama", "qwen2", "phi", "cohere") for tied in (True, False)),
        ("bart", True),
        ("t5", False),
    ],
)
def test_the_written_folder_gives_the_reported_probabilities(ictool, family, tied):
    save_model(family, tied=tied)
    prompts, before, labels = save_job(rows=80)
    report = ictool("calibrate", "model", *ASK, *VECTOR, *SAVE).json
    after = scores(load("model.calibrated"), prompts)
    rows = assert_predicted(after)
    losses = [each["metrics"]["nll"] for each in (report["results"][0], report["results"][-1])]
    assert losses == pytest.approx([loss(each[rows], labels[rows]) for each in (before, after)], rel=1e-4)
    assert ("with its head untied, which adds" in report["conclusion"]) == tied
    bare = [tokenizer_of("$A")(each).input_ids[0] for each in ANSWERS]
    assert_only_rows_differ("model", "model.calibrated", bare if family in ("bart", "t5") else TOKENS)


def test_auto_removes_a_bias_and_the_record_knows_the_prompt(ictool):
    save_model()
    prompts, before, _ = save_job(rows=240)
    outcome = ictool("calibrate", "model", *ASK, "--json")
    assert outcome.json["verdict"] == "improved"
    assert "greedy tokens" in noted(outcome)
    assert Path("model.calibrated.ictool").stat().st_size < 8000  # the head has 51,200 bytes

    again = ictool("evaluate", "model.calibrated", "--data", "rows.csv", *SAVE)
    assert again.metrics["nll"] == pytest.approx(outcome.metrics["nll"], rel=1e-5)
    assert len(assert_predicted(scores(load("model.calibrated"), prompts))) == again.json["rows"] == 120
    assert "--prompt 'Review: {text}" in noted(ictool("inspect", "model.calibrated", "--json"))
    other = ictool("evaluate", "model.calibrated", "--data", "rows.csv", "--prompt", "{text} is", "--json")
    assert "holds only for that" in warned(other)

    assert ictool("fold", "model.calibrated", "model.calibrated.ictool", "--undo", "-o", "back").status == 0
    assert torch.equal(scores(load("back"), prompts[:5]), before[:5])
    assert not Path("back.ictool").exists()
    assert ictool("fold", "model", "model.calibrated.ictool", "-o", "again").status == 0
    assert Path("again/model.safetensors").read_bytes() == Path("model.calibrated/model.safetensors").read_bytes()
    assert "Nothing is left to fold" in ictool("fold", "again", "model.calibrated.ictool").refusal
    assert "made for another head" in ictool("fold", save_model(folder="other"), "model.calibrated.ictool").refusal
    assert "takes only the .ictool file" in ictool("fold", "model", "--temperature", 2, "-o", "cool").refusal


def test_a_second_calibration_is_undone_alone_and_both_fold_into_the_original(ictool):
    save_model(tied=False)
    save_job(rows=80)
    assert ictool("calibrate", "model", *ASK, *VECTOR, "-o", "one").status == 0
    assert ictool("calibrate", "one", "--data", "rows.csv", "--mode", "T", "--accept", "worse", "-o", "two").status == 0
    assert ictool("fold", "two", "two.ictool", "--undo", "-o", "back").status == 0
    assert ictool("fold", "model", "two.ictool", "-o", "both").status == 0
    one, two, back, both = (Path(each, "model.safetensors").read_bytes() for each in ("one", "two", "back", "both"))
    assert back == one != two == both


def test_a_model_that_nothing_helps_is_copied_and_stays_tied(ictool):
    save_model()
    texts = sentences(8)
    save_rows({"text": texts, "label": [0, 1, 2, 0, 1, 2, 0, 1]})
    report = ictool("calibrate", "model", *ASK, "--accept", "labels", "--json").json
    assert report["verdict"] == "unchanged"
    assert all(
        each.read_bytes() == Path("model.calibrated", each.name).read_bytes() for each in Path("model").iterdir()
    )


def as_the_first_gpt2():
    """Its file holds the body alone, with no prefix."""
    file = save_model("gpt2") / "model.safetensors"
    tensors = {name.removeprefix("transformer."): each.clone() for name, each in load_file(file).items()}
    save_file(tensors, file, {"format": "pt"})


def pickled(keep_safetensors=False):
    save_model()
    torch.save(load("model")[0].state_dict(), "model/pytorch_model.bin")
    if not keep_safetensors:
        Path("model/model.safetensors").unlink()


@pytest.mark.parametrize(
    "save", [as_the_first_gpt2, lambda: save_model(max_shard_size="30KB"), pickled, lambda: pickled(True)]
)
def test_a_head_is_untied_however_its_folder_stores_it(ictool, save):
    save()
    prompts, *_ = save_job(rows=60)
    assert ictool("calibrate", "model", *ASK, *VECTOR, *SAVE).json["verdict"] != "unchanged"
    assert {each.name for each in Path("model.calibrated").iterdir()} == {each.name for each in Path("model").iterdir()}
    assert_only_rows_differ("model", "model.calibrated", TOKENS)
    old, new = (json.loads(Path(each, "config.json").read_text()) for each in ("model", "model.calibrated"))
    assert new == old | {"tie_word_embeddings": False}
    if Path("model/pytorch_model.bin").exists():  # each copy of the weights is the calibrated model
        Path("model.calibrated/model.safetensors").unlink(missing_ok=True)
    assert_predicted(scores(load("model.calibrated"), prompts))


@pytest.mark.parametrize(("family", "dtype"), [("llama", torch.bfloat16), ("gpt2", torch.float16)])
def test_half_precision_runs_and_is_written_as_it_is_stored(ictool, family, dtype):
    save_model(family, dtype=dtype)
    prompts, _, labels = save_job(rows=80, dtype=dtype)
    report = ictool("calibrate", "model", *ASK, *VECTOR, *SAVE).json
    assert {each.dtype for each in load_file("model.calibrated/model.safetensors").values()} == {dtype}
    after = scores(load("model.calibrated", dtype), prompts)
    rows = assert_predicted(after, tolerance=8 * torch.finfo(dtype).eps)
    assert report["results"][-1]["metrics"]["nll"] == pytest.approx(loss(after[rows], labels[rows]), rel=0.01)


def test_a_prior_moves_the_predicted_shares_though_the_head_has_no_bias(ictool):
    save_model()
    prompts, *_ = save_job(rows=240)
    assert ictool("calibrate", "model", *ASK, "--prior", "0.9,0.05,0.05").status == 0
    assert scores(load("model.calibrated"), prompts).softmax(1)[:, 0].mean() > 0.6


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2"])
def test_examples_that_all_prompts_share_run_once(ictool, family, monkeypatch):
    save_model(family)
    examples, texts = "".join(f"Review: {each}\nVerdict: yes\n\n" for each in sentences(3, seed=1)), sentences(200)
    save_rows({"text": texts, "label": [0, 1] * 100})
    prompts = [f"{examples}Review: {each}\nVerdict:" for each in texts]
    expected, tokens, embed = scores(load("model"), prompts), [], torch.nn.Embedding.forward

    def counting(layer, ids):
        tokens.append(ids.numel() * (layer.num_embeddings == 400))
        return embed(layer, ids)

    monkeypatch.setattr(torch.nn.Embedding, "forward", counting)
    ictool("evaluate", "model", *ASK[:3], examples + ASK[3], *ASK[4:], *SAVE)
    assert_predicted(expected)
    if family != "gemma2" or transformers.__version__ >= "5":  # in 4.46 its cache cannot grow, so none is shared
        assert sum(tokens) < sum(map(len, tokenizer_of()(prompts).input_ids)) / 2


def test_rows_that_would_spoil_other_text_are_a_doubt(ictool):
    """The answers are among the few words that this model expects, and the prior asks much of their rows."""
    model, tokenizer = load(save_model("phi", tied=False))
    model.lm_head.weight /= 16
    model.lm_head.bias[[token for each in sentences(50) for token in tokenizer(PROMPT.format(each)).input_ids]] = 8.0
    model.save_pretrained("model")
    save_job()
    calibrate = ("calibrate", "model", *ASK, "--prior", "0.998,0.001,0.001", "--accept", "rows", "--json")
    assert "-o NAME.ictool writes a map" in warned(ictool(*calibrate))
    assert ictool(*calibrate, "-o", "map.ictool").status == 0
