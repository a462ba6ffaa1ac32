"""Texts and words get the tokens, and the logits, that transformers gives them."""

import json
import random
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from tests.end_to_end.test_text import row_by_row, save_table, sentences, tokenizer_of
from tests.reference import draw_labels, figures, loss_and_accuracy, noted, warned

transformers = pytest.importorskip("transformers")

from tests.libraries.tiny_models import tiny_model  # noqa: E402
from tests.libraries.tiny_tokenizers import WORDS, byte_level, tiny_tokenizer  # noqa: E402

EVALUATE = "evaluate", "model", "--json", "--data"


def save_long_texts(network, tokenizer, length):
    network.save_pretrained("model")
    tokenizer.save_pretrained("model")
    texts = [" ".join(sentences(count, seed=count)) for count in (1, 100, 200)]
    logits = row_by_row(network, tokenizer, texts, truncation=True, max_length=length)
    save_table(y := draw_labels(logits), text=texts)
    return figures(logits, y)


@pytest.mark.parametrize("stated_by", ["flag", "tokenizer"])
def test_relative_positions_take_more_tokens_than_the_configuration_names(ictool, stated_by):
    as_v3 = {"position_biased_input": False, "relative_attention": True, "position_buckets": 256}
    network = tiny_model(
        "DebertaV2ForSequenceClassification", "deberta-v2", vocab_size=12, pos_att_type=["p2c", "c2p"], **as_v3
    )
    flags, settings = (("--max-length", 1024), {}) if stated_by == "flag" else ((), {"model_max_length": 1024})
    expected = save_long_texts(network, tokenizer_of(**settings), 1024)
    assert loss_and_accuracy(ictool(*EVALUATE, "rows.tsv", *flags)) == expected


def test_a_table_of_positions_is_a_limit(ictool):
    expected = save_long_texts(tiny_model("BertForSequenceClassification", "bert", vocab_size=12), tokenizer_of(), 512)
    assert "to 512 tokens" in ictool(*EVALUATE, "rows.tsv", "--max-length", 1024).refusal
    assert loss_and_accuracy(ictool(*EVALUATE, "rows.tsv", "--max-length", 512)) == expected


def save_tagged(as_list):
    """Tags that the model predicts well from words that are spaced one way."""
    tokenizer, chance, rows, logits = byte_level(), random.Random(0), [], []
    kind = ("ModernBert", "modernbert") if hasattr(transformers, "ModernBertModel") else ("Llama", "llama")
    network = tiny_model(f"{kind[0]}ForTokenClassification", kind[1], vocab_size=len(tokenizer), pad_token_id=1)
    network.requires_grad_(False).get_submodule("classifier" if kind[1] == "modernbert" else "score").weight *= 5
    network.save_pretrained("model")
    tokenizer.save_pretrained("model")
    for words in (chance.choices(WORDS[:10], k=8) for _ in range(40)):
        tokens = tokenizer(words if as_list else " ".join(words), is_split_into_words=as_list, return_tensors="pt")
        logits.append(network(**tokens).logits[0, [tokens.word_ids().index(at) for at in range(8)]])
        rows.append({"tokens": words, "ner_tags": draw_labels(logits[-1]).tolist()})
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tags = torch.tensor([row["ner_tags"] for row in rows]).flatten()
    return pytest.approx(F.cross_entropy(torch.cat(logits), tags).item(), rel=1e-4)


def test_words_get_the_tokens_of_running_text(ictool):
    expected, outcome = save_tagged(as_list=False), ictool(*EVALUATE, "rows.jsonl")
    assert (outcome.metrics["nll"], warned(outcome)) == (expected, "")


def test_a_tagger_that_was_trained_without_spaces_is_scored_so_with_a_doubt(ictool):
    expected, outcome = save_tagged(as_list=True), ictool(*EVALUATE, "rows.jsonl")
    assert outcome.metrics["nll"] == expected
    assert "no space before each word" in warned(outcome)


def test_texts_run_alone_where_a_batch_gives_other_logits(ictool, monkeypatch):
    def pool(self, hidden):  # as an expert's capacity does, this depends on the batch
        return hidden[:, 0] * len(hidden)

    monkeypatch.setattr(transformers.models.bert.modeling_bert.BertPooler, "forward", pool)
    (network := tiny_model("BertForSequenceClassification", "bert", vocab_size=12)).save_pretrained("model")
    tokenizer_of().save_pretrained("model")
    logits = row_by_row(network, tokenizer_of(), texts := sentences(40))
    save_table(y := draw_labels(logits), text=texts)
    outcome = ictool(*EVALUATE, "rows.tsv")
    assert loss_and_accuracy(outcome) == figures(logits, y)
    assert "runs one text at a time" in noted(outcome)


def test_a_tokenizer_that_wants_boxes_is_refused_for_that(ictool):
    if transformers.__version__ < "5":
        pytest.skip("the tiny tokenizer is made as transformers 5 makes it")
    tiny_model("LayoutLMv3ForSequenceClassification", "layoutlmv3", vocab_size=400).save_pretrained("model")
    tiny_tokenizer("LayoutLMv3Tokenizer").save_pretrained("model")
    save_table(torch.tensor([0, 1]), text=sentences(2))
    assert "does not take plain text" in ictool(*EVALUATE, "rows.tsv").refusal
