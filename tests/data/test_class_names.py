"""Classes are matched by name wherever both sides have one, and a note or a doubt says where they are not."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import data

import ic_tool
from ic_tool.tasks.class_names import imagenet_names, numbered_places
from tests.command import save_identity
from tests.reference import draw_labels, figures, loss_and_accuracy, noted, warned, word_pieces

datasets, transformers = pytest.importorskip("datasets"), pytest.importorskip("transformers")

MODEL, DATA = ["negative", "neutral", "positive"], ["positive", "negative", "neutral"]
WORDS = ["good", "bad", "so", "film"]
EVALUATE = "evaluate", "model", "--json", "--data"


def save_model(names, rows=200, **settings):
    """Some texts, and the logits that transformers gives them."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=9, initializer_range=0.8, id2label=dict(enumerate(names)), **sizes, **settings
    )
    network = transformers.BertForSequenceClassification(config).eval().requires_grad_(False)
    tokenizer = word_pieces(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])
    texts = [" ".join(WORDS[int(digit)] for digit in np.base_repr(1024 + 15 * row, 4)) for row in range(rows)]
    inputs = tokenizer(texts, return_tensors="pt")
    network.classifier.bias -= network(**inputs).logits.mean(0)
    network.save_pretrained("model")
    tokenizer.save_pretrained("model")
    return texts, network(**inputs).logits


def dataset(texts, labels, feature):
    features = datasets.Features({"text": datasets.Value("string"), "label": feature})
    return datasets.Dataset.from_dict({"text": texts, "label": labels}, features=features)


def in_data_order(y, names=DATA):
    return [datasets.ClassLabel(names=DATA).str2int(MODEL[each]) for each in y], datasets.ClassLabel(names=names)


@pytest.mark.parametrize("form", ["set", "set.parquet"])
@pytest.mark.parametrize("none", [-1, -100])
def test_a_class_label_with_an_unlabelled_row_is_matched_by_name(ictool, form, none):
    texts, logits = save_model(MODEL)
    labels, feature = in_data_order(y := draw_labels(logits))
    rows = dataset(texts, labels, feature)
    rows = datasets.Dataset(
        rows.data.table.set_column(1, "label", [[none, *labels[1:]]]), rows.info
    )  # as it is stored: `datasets` encodes no -100
    rows.to_parquet(form) if form.endswith(".parquet") else rows.save_to_disk(form)

    outcome = ictool(*EVALUATE, form)

    assert loss_and_accuracy(outcome) == figures(logits[1:], y[1:])
    assert "left out 1 rows" in noted(outcome)


def test_unlabelled_training_rows_stay_out_of_a_refit(ictool):
    texts, logits = save_model(MODEL)
    labels, feature = in_data_order(y := draw_labels(logits / 2))
    splits = {
        "train": dataset(texts[:100], [-1, *labels[1:100]], feature),
        "test": dataset(texts[100:], labels[100:], feature),
    }
    datasets.DatasetDict(splits).save_to_disk("set")

    outcome = ictool("calibrate", "model", "--data", "set", "--fit-split", "all", "--mode", "vector", "--json")

    network = transformers.AutoModelForSequenceClassification.from_pretrained("model.calibrated").requires_grad_(False)
    after = network(**transformers.AutoTokenizer.from_pretrained("model")(texts, return_tensors="pt")).logits
    assert loss_and_accuracy(outcome) == figures(after[1:], y[1:])
    assert F.cross_entropy(after, y) < F.cross_entropy(logits, y)


def test_one_name_that_differs_does_not_undo_the_others(ictool):
    texts, logits = save_model(MODEL)
    dataset(texts, *in_data_order(y := draw_labels(logits), ["positive", "bad", "neutral"])).save_to_disk("set")

    assert 'label "bad" is not among the model\'s classes' in ictool(*EVALUATE, "set").refusal
    assert loss_and_accuracy(ictool(*EVALUATE, "set", "--classes", "bad,neutral,positive")) == figures(logits, y)


@pytest.mark.parametrize("names", [["neg", "neu", "pos"], ["bad", "neutral", "good"]])
def test_other_names_are_paired_by_position_with_a_note(ictool, names):
    texts, logits = save_model(MODEL)
    dataset(texts, (y := draw_labels(logits)).tolist(), datasets.ClassLabel(names=names)).save_to_disk("set")

    outcome = ictool(*EVALUATE, "set")

    assert (loss_and_accuracy(outcome), warned(outcome)) == (figures(logits, y), "")
    assert f'paired by position: "{names[0]}" is "negative"' in noted(outcome)


def test_short_names_in_another_order_are_a_doubt(ictool):
    texts, logits = save_model(MODEL)
    dataset(texts, *in_data_order(y := draw_labels(logits), ["pos", "neg", "neu"])).save_to_disk("set")

    assert '"pos" looks like "positive"' in warned(ictool(*EVALUATE, "set"))
    outcome = ictool(*EVALUATE, "set", "--classes", "neg,neu,pos")
    assert (loss_and_accuracy(outcome), warned(outcome)) == (figures(logits, y), "")


@pytest.mark.parametrize("lengths", ["any", "two"])
def test_lists_of_class_labels_are_matched_by_name(ictool, lengths):
    texts, logits = save_model(MODEL, problem_type="multi_label_classification")
    y = torch.bernoulli(logits.sigmoid()) if lengths == "any" else (logits > logits.amin(1, keepdim=True)).float()
    labels = [in_data_order(row.nonzero()[:, 0])[0] for row in y]
    dataset(texts, labels, datasets.Sequence(datasets.ClassLabel(names=DATA))).save_to_disk("set")

    expected = F.binary_cross_entropy_with_logits(logits, y).item()
    assert ictool(*EVALUATE, "set").metrics["nll"] == pytest.approx(expected, rel=1e-4)


def test_target_columns_of_a_regression_are_matched_by_name(ictool):
    texts, values = save_model(["valence", "arousal"], problem_type="regression")
    y = values + 0.1 * torch.randn_like(values)
    datasets.Dataset.from_dict({"text": texts, "arousal": y[:, 1], "valence": y[:, 0], "v": y[:, 0]}).to_csv("a.csv")
    expected = pytest.approx(F.mse_loss(values, y).sqrt().item(), rel=1e-3)

    assert ictool(*EVALUATE, "a.csv", "--target", "arousal,valence").metrics["rmse"] == expected
    assert '"arousal" looks like "arousal"' in warned(ictool(*EVALUATE, "a.csv", "--target", "arousal,v"))
    outcome = ictool(*EVALUATE, "a.csv", "--target", "v,arousal")
    assert outcome.metrics["rmse"] == expected
    assert 'paired by position: "v" is "valence"' in noted(outcome)


def test_a_sorted_order_is_noted_where_the_model_names_no_classes(ictool):
    Path("a.csv").write_text("a,b,label\n1,0,cat\n0,1,dog\n")
    outcome = ictool("evaluate", save_identity("model.pt", 2), "--data", "a.csv", "--json")
    assert "The classes are sorted (cat, dog)" in noted(outcome)


@pytest.mark.parametrize("form", ["a subset", "datasets"])
def test_a_dataset_in_memory_keeps_its_names(form):
    logits = 2 * torch.randn(60, 3)
    labels, feature = in_data_order(y := draw_labels(logits))
    if form == "datasets":
        rows = datasets.Dataset.from_dict({"x": logits.tolist(), "label": [-1, *labels[1:]]}).cast_column(
            "label", feature
        )
        rows = data.DataLoader(
            rows, collate_fn=lambda batch: {key: torch.tensor([row[key] for row in batch]) for key in batch[0]}
        )
    else:
        whole = data.TensorDataset(logits, torch.tensor([-100, *labels[1:]]))
        whole.classes = DATA
        rows = data.Subset(whole, range(60))
    model = nn.Linear(3, 3, bias=False)
    model.weight.data = torch.eye(3)

    metrics = ic_tool.evaluate(model, rows, ic_tool.Settings(classes=MODEL)).results[0].metrics

    assert (metrics["nll"], metrics["accuracy"]) == figures(logits[1:], y[1:])


@pytest.mark.parametrize("stated", [("spec.yaml",), ("test.csv", "--classes", "crane,maillot,crane")])
def test_two_classes_may_share_a_name(ictool, stated):
    logits = 4 * torch.randn(300, 3)
    y = draw_labels(logits / 2)
    Path("test.csv").write_text(
        "a,b,c,label\n"
        + "".join(f"{a},{b},{c},{d}\n" for (a, b, c), d in zip(logits.tolist(), y.tolist(), strict=True))
    )
    Path("spec.yaml").write_text("test: test.csv\nclasses: [crane, maillot, crane]")
    Path("other.csv").write_text("a,b,c,label\n9,0,0,0\n0,9,0,1\n0,0,9,2\n")
    job = "--data", *stated, "--by", "class", "--json"

    outcome = ictool(
        "calibrate",
        save_identity("m.pt", 3),
        *job,
        "--fit-split",
        "all",
        "--report",
        "r.html",
        "--predictions",
        "p.csv",
    )

    assert loss_and_accuracy(outcome) == figures(torch.jit.load("m.calibrated.pt")(logits).detach(), y)
    assert ictool("evaluate", "m.calibrated.pt", "--data", "other.csv", "--json").metrics["accuracy"] == 1
    assert loss_and_accuracy(ictool("evaluate", "m.pt", *job)) == figures(logits, y)


def test_a_label_that_names_two_outputs_is_refused_until_it_is_a_number(ictool):
    Path("a.csv").write_text("a,b,c,label\n0,1,0,maillot\n0,0,1,crane\n")
    job = "evaluate", save_identity("m.pt", 3), "--data", "a.csv", "--json", "--classes"

    assert 'line 3: label "crane" names several' in ictool(*job, "crane,maillot,crane").refusal
    Path("a.csv").write_text("a,b,c,label\n0,1,0,1\n0,0,1,2\n")
    assert ictool(*job, "crane,maillot,crane").metrics["accuracy"] == 1
    assert "lists 1 twice" in ictool(*job, "1,2,1").refusal


def test_imagenets_two_cranes_keep_their_numbers():
    theirs, own = list(imagenet_names()), list(imagenet_names())
    theirs[134], theirs[517], own[134], own[517] = "crane bird", "crane", "crane", "crane2"
    assert numbered_places(tuple(own), tuple(theirs)) is None
