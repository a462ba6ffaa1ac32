import re
from pathlib import Path

import pytest
import torch

from ic_tool.core.choices import Split, Task
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Preprocessing, Tokenizer
from ic_tool.data.open_dataset import open_dataset
from tests.command import save_identity

TRAIN = "age,region,y\n10,south,0\n,north,1\n30,south,1\n20,south,0\n"
TEST = "y,region,age\n1,,\n0,NORTH,1000\n"


def dataset(settings, train=TRAIN, test=TEST, more="", name="test.csv"):
    Path("train.csv").write_text(train or "")
    Path(name).write_text(test)
    Path("data.yaml").write_text(f"{'train: train.csv' if train else ''}\ntest: {name}\ntable: {{{settings}}}\n{more}")
    return open_dataset("data.yaml")


def inputs(data):
    return next(data.split(Split.TEST).batches(9, Preprocessing())).tolist()


def targets(data, outputs, **model):
    labelling = data.labelling(outputs=outputs, **model)
    return labelling.task, labelling.names, data.split(Split.TEST).targets(labelling).tolist()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("missing: median", [[20, 0, 1], [1000, 1, 0]]),
        ("missing: median, standardize: true", [[0, 0, 1], [980 / 50**0.5, 1, 0]]),
        ("missing: {age: 5, region: north}, features: [region, age]", [[1, 0, 5], [1, 0, 1000]]),
        ("missing: {age: mean, region: null}", [[20, 0, 0], [1000, 1, 0]]),
        ("missing: median, categories: {region: [south, east, north]}", [[20, 1, 0, 0], [1000, 0, 0, 1]]),
        ("missing: median, encoding: ordinal", [[20, 1], [1000, 0]]),
        ("missing: median, standardize: {mean: 10, std: 10}", [[1, 0, 1], [99, 1, 0]]),
        ("missing: median, standardize: {mean: [0, 1, 1], std: [10, 2, 1]}", [[2, -0.5, 0], [100, 0, -1]]),
    ],
)
def test_statistics_and_column_order_come_from_the_spec_or_the_training_split(settings, expected):
    assert inputs(dataset(settings)) == [pytest.approx(row) for row in expected]


def test_the_description_is_a_spec_that_needs_no_training_split():
    trained = dataset("missing: median, standardize: true")
    alone = dataset(", ".join(f"{key}: {value}" for key, value in trained.describe().items()), train=None)
    assert inputs(alone) == inputs(dataset("missing: median, standardize: true"))


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ("features: [age], missing: {age: 3}, standardize: true", "`standardize: {mean: [...], std: [...]}`"),
        ("features: [age], missing: median", "`missing: {age: VALUE}`"),
        ("features: [region]", '`categories: {region: ["north", "south"]}`'),
    ],
)
def test_the_rows_being_scored_never_supply_statistics(settings, line, ictool):
    dataset(settings, train=None, test=TRAIN)
    refusal = ictool("evaluate", save_identity("model.pt", 1), "--data", "data.yaml").refusal
    assert 'name the table that it was trained on as "train"' in refusal
    assert line in refusal


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("features: [agee]", 'has no column "agee". Did you mean "age"?'),
        ("missing: {agee: 1}", '"agee" under "missing" is not a feature'),
        ("missing: {age: old}", "Give a number, or median"),
        ("missing: {region: east}", "Give one of its categories (north, south)"),
        ("missing: {age: 1, region: south}, categories: {region: [south]}", 'line 3: "NORTH" is not among the categ'),
        ("missing: median, standardize: {mean: [1, 2], std: [1, 2]}", "each of the model's 3 inputs"),
    ],
)
def test_settings_that_do_not_fit_the_table_are_refused(settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        inputs(dataset(settings))


def test_a_column_of_names_is_not_taken_for_categories():
    table = "name,y\n" + "".join(f"person {number},0\n" for number in range(60))
    with pytest.raises(InputError, match='"name" has 60 different values'):
        inputs(dataset("", table, table))


def test_numbers_and_na_can_be_categories():
    data = dataset("categories: {a: [3, 1], b: [NA, EU]}", None, "a,b,y\n1.0,NA,0\n3,eu,1\n")
    assert inputs(data) == [[0, 1, 1, 0], [1, 0, 0, 1]]


def test_a_constant_column_is_centred_and_not_scaled():
    assert inputs(dataset("standardize: true", "a,y\n" + "0.1,0\n" * 7, "a,y\n1.1,0")) == [[pytest.approx(1)]]


def test_the_cache_scope_changes_with_the_statistics_and_ids_do_not():
    before = dataset("missing: median").split(Split.TEST)
    scope, ids = before.cache_scope(), before.ids()
    after = dataset("missing: median", TRAIN + "90,north,0\n").split(Split.TEST)
    assert after.cache_scope() != scope
    assert torch.equal(after.ids(), ids)


@pytest.mark.parametrize(
    ("name", "table", "settings", "more"),
    [
        ("test.csv", "x,a,b\n1,1,0\n2,1,1\n3,0,0", "target: [a, b]", ""),
        ("test.csv", "x,a,b\n1,yes,False\n2,Yes,TRUE\n3,no,false", "target: [a, b]", ""),
        ("test.csv", "x,y\n1,a\n2,b; a\n3,", "", "task: multilabel"),
        ("test.jsonl", '{"x":1,"y":["a"]}\n{"x":2,"y":["b","a"]}\n{"x":3,"y":[]}', "", ""),
        ("test.jsonl", '{"x":1,"y":[0]}\n{"x":2,"y":[1,0]}\n{"x":3,"y":[]}', "", "classes: [a, b]"),
        ("test.jsonl", '{"x":1,"y":[1,0]}\n{"x":2,"y":[1,1]}\n{"x":3,"y":[0,0]}', "", "classes: [a, b]"),
    ],
)
def test_multilabel_targets_may_be_columns_or_lists(name, table, settings, more):
    found = targets(dataset(settings, None, table, more, name), 2)
    assert found == (Task.MULTILABEL, ("a", "b"), [[1, 0], [1, 1], [0, 0]])


def test_target_columns_are_put_in_the_models_order():
    data = dataset("target: [a, b]", None, "x,a,b\n1,1,0\n2,1,1")
    assert targets(data, 2, model_classes=["B", "A"])[2] == [[0, 1], [1, 1]]


@pytest.mark.parametrize(
    ("labels", "more", "model_classes", "expected"),
    [
        ("1.0 0", "", ["NEGATIVE", "POSITIVE"], [1, 0]),
        ("1 0", "classes: [bad, good]", None, [1, 0]),
        ("positive Negative", "", ["NEGATIVE", "POSITIVE"], [1, 0]),
        ("TRUE false", "", None, [1, 0]),
        ("TRUE false", "classes: [true, false]", None, [0, 1]),
        ("TRUE false", "", ["true", "false"], [0, 1]),
        ("4 2.0", "classes: [2, 4]", None, [1, 0]),
        ("07 x", "classes: [x, 07]", None, [1, 0]),
        ("TRUE false", "classes: [bad, good]", None, [1, 0]),
    ],
)
def test_labels_are_matched_by_name_or_by_number(labels, more, model_classes, expected):
    table = "x,label\n" + "".join(f"1,{label}\n" for label in labels.split())
    assert targets(dataset("", None, table, more), 2, model_classes=model_classes)[2] == expected


def test_text_reaches_the_tokenizer_as_it_is_written():
    Path("rows.csv").write_text('id,sentence,label\n1,"Good, really ""good""",pos\n2,NA,neg\n')
    data, seen = open_dataset("rows.csv"), []
    list(
        data.split(Split.TEST).batches(
            2, Preprocessing(tokenizer=Tokenizer(lambda texts: seen.extend(*texts) or {}, len, None, 8, ""))
        )
    )
    assert (data.kind, seen) == ("text", ['Good, really "good"', "NA"])


def test_a_column_slices_in_one_spelling():
    rows = dataset("features: [x]", None, "x,site,y\n1,Oslo,0\n2,oslo ,1\n3,Oslo,1\n4,,0").split(Split.TEST)
    assert rows.column("SITE") == ["Oslo", "Oslo", "Oslo", ""]
