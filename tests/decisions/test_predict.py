"""`predict`: the model is fed as its record says, and each row gets its line."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from scipy.special import softmax
from torch import nn

import ic_tool
from ic_tool.core.messages import Messages
from ic_tool.data.spec import TableSpec
from ic_tool.data.tables.table_files import read_table
from tests.command import save_identity, save_linear, save_rows
from tests.decisions.jobs import columns_of, drawn, probabilities, read_csv, table_job, write_csv

OUTPUT = "model.calibrated.pt"
PREDICT = "predict", OUTPUT, "--data", "new.csv", "-o", "out.csv"


def numbers(column):
    return np.array(column, dtype=float)


def customers(rows, seed):
    chance = np.random.default_rng(seed)
    amount, region = chance.normal(500, 100, rows).round(), chance.choice(["north", "south"], rows)
    x = np.stack([(amount - 500) / 100, region == "north", region == "south"], 1)
    return {"amount": amount, "region": region}, x, x @ [2, 1, -1] + chance.logistic(size=rows) > 0


@pytest.fixture
def with_a_spec(ictool):
    """Calibrated with categories, a fill and a standardisation, all of them from the training split."""
    for seed, name in enumerate(("train", "val")):
        columns, _, y = customers(3000, seed)
        write_csv(f"{name}.csv", {**columns, "fraud": np.where(y, "yes", "no")})
    Path("spec.yaml").write_text(
        "{train: train.csv, validation: val.csv, table: {target: fraud, standardize: true, missing: median}}"
    )
    save_linear("model.pt", torch.tensor([[4.0, 2, -2]]))
    assert ictool("calibrate", "model.pt", "--data", "spec.yaml").status == 0
    return customers(3000, 0)[0]["amount"]


def test_a_table_is_encoded_as_in_the_calibration_whatever_its_order_and_other_columns(ictool, with_a_spec):
    Path("train.csv").unlink()
    write_csv("new.csv", {"region": ["south", "North"], "id": ["007", "8"], "amount": [650, ""], "note": ["a", ""]})
    assert ictool(*PREDICT).status == 0
    amounts = (np.array([650, np.median(with_a_spec)]) - with_a_spec.mean()) / with_a_spec.std()
    expected = probabilities(OUTPUT, np.column_stack([amounts, [0, 1], [1, 0]]), sigmoid=True)[:, 0]
    out = read_csv("out.csv")
    assert list(out) == ["id", "note", "predicted", "probability_no", "probability_yes"]
    assert (out["id"], out["predicted"]) == (["007", "8"], ["yes", "yes"])
    assert numbers(out["probability_yes"]) == pytest.approx(expected, abs=1e-3)


def test_evaluate_encodes_a_plain_table_as_in_the_calibration_too(ictool, with_a_spec):
    by_spec = ictool("evaluate", OUTPUT, "--data", "spec.yaml", "--json").metrics
    assert ictool("evaluate", OUTPUT, "--data", "val.csv", "--target", "fraud", "--json").metrics == by_spec


def test_a_missing_column_and_an_unknown_category_are_refused_with_nothing_written(ictool, with_a_spec):
    write_csv("new.csv", {"region": ["south"], "amout": [650]})
    assert 'no column "amount"' in ictool(*PREDICT).refusal
    write_csv("new.csv", {"region": ["south", "east"], "amount": [650, 1]})
    assert 'line 3: "east"' in ictool(*PREDICT).refusal
    assert not list(Path().glob("*out*"))


def test_users_text_stays_text(ictool):
    ictool("calibrate", *table_job(2), "--classes", "=cmd,@b|c", "--decide", "coverage=0.99")
    notes = ["=1+1", "-5.5", " @SUM(A1)", 'two\nlines, "quoted"', "-x"]
    write_csv("new.csv", {"+note": notes, "predicted": list("abcde"), **columns_of(np.zeros((5, 2)))})
    assert ictool(*PREDICT).status == 0
    out = read_csv("out.csv")
    assert out["'+note"] == ["'=1+1", "-5.5", "' @SUM(A1)", notes[3], "'-x"]
    assert (out["input_predicted"], out["decision"][0]) == (list("abcde"), '\'=cmd|"@b|c"')
    assert ictool(*PREDICT[:-1], "out.parquet").status == 0
    assert pq.read_table("out.parquet")["+note"].to_pylist() == notes


def test_parquet_keeps_its_types_and_lists_reach_a_csv(ictool):
    ictool("calibrate", *table_job(2))
    table = pa.table({"id": [7, 8], "tags": [["a"], []], "x0": [1.0, 2], "x1": [0.0, 3]})
    pq.write_table(table, "new.parquet")
    for name in ("out.parquet", "out.csv"):
        assert ictool("predict", OUTPUT, "--data", "new.parquet", "-o", name).status == 0
    assert pq.read_table("out.parquet").select([0, 1]) == table.select([0, 1])
    assert read_csv("out.csv")["tags"] == ['["a"]', "[]"]


def test_every_row_is_kept_in_its_order_whatever_its_weight_or_label(ictool):
    x, y = drawn(70_000, 4, 0)
    write_csv("val.csv", {**columns_of(x[:2000]), "label": y[:2000], "w": np.ones(2000)})
    ictool("calibrate", save_identity("model.pt", 4), "--data", "val.csv", "--sample-weight", "w")
    write_csv("new.csv", {"row": range(len(x)), **columns_of(x), "label": [""] * len(x), "w": np.zeros(len(x))})
    assert ictool(*PREDICT).status == 0
    out = read_csv("out.csv")
    assert out["row"] == [*map(str, range(len(x)))]
    assert numbers(out["probability_3"]) == pytest.approx(probabilities(OUTPUT, x)[:, 3], abs=1e-5)


def test_no_input_and_no_earlier_output_is_replaced(ictool):
    ictool("calibrate", *table_job(2))
    write_csv("new.csv", columns_of(np.eye(2)))
    assert "never written to" in ictool(*PREDICT[:-1], "new.csv", "--force").refusal
    assert ictool(*PREDICT).status == 0
    assert "--force" in ictool(*PREDICT).refusal
    assert ".csv or .parquet" in ictool(*PREDICT[:-1], "out.xlsx").refusal


def test_a_map_matches_its_columns_by_name(ictool):
    x, y = drawn(3000, 3, 0)
    names, p = np.array(["cat", "dog", "eel"]), softmax(x, axis=1)
    columns = {f"p_{name}": column for name, column in zip(names, p.T, strict=True)}
    flags = "--scores", "probabilities", "--data"
    write_csv("val.csv", {**columns, "label": names[y]})
    report = ictool("calibrate", *flags, "val.csv", "-o", "map.ictool", "--mode", "T", "--json").json
    write_csv("new.csv", {"id": range(3000), **dict(reversed(columns.items()))})
    assert ictool("predict", "map.ictool", *flags, "new.csv", "-o", "out.csv").status == 0
    out, expected = read_csv("out.csv"), softmax(x / report["temperature"], axis=1)
    assert out["predicted"] == names[x.argmax(1)].tolist()
    assert numbers(out["probability_eel"]) == pytest.approx(expected[:, 2], abs=1e-5)


def test_a_threshold_that_was_moved_gives_the_originals_decisions(ictool):
    ictool("calibrate", *table_job(1), "--threshold", "0.2")
    x = drawn(2000, 1, 1)[0]
    write_csv("new.csv", columns_of(x))
    assert ictool(*PREDICT).status == 0
    assert (numbers(read_csv("out.csv")["decision"]) == (probabilities("model.pt", x, sigmoid=True)[:, 0] >= 0.2)).all()


def test_a_regression_is_predicted_in_the_targets_units(ictool):
    x = np.random.default_rng(0).normal(size=(500, 1))
    write_csv("val.csv", {"x0": x[:, 0], "price": 1000 + 50 * (x[:, 0] + x[::-1, 0] / 5)})
    Path("spec.yaml").write_text("{validation: val.csv, table: {target: price, target_scale: {mean: 1000, std: 50}}}")
    assert ictool("calibrate", save_identity("model.pt", 1), "--data", "spec.yaml").status == 0
    write_csv("new.csv", {"x0": [0, 2]})
    assert ictool(*PREDICT).status == 0
    expected = 1000 + 50 * torch.jit.load(OUTPUT)(torch.tensor([[0.0], [2]])).detach().numpy()[:, 0]
    assert numbers(read_csv("out.csv")["predicted"]) == pytest.approx(expected)


def test_a_folder_of_images_gets_the_recorded_preprocessing(ictool):
    pixels = np.random.default_rng(0).integers(0, 256, (300, 4, 4, 3), dtype=np.uint8)
    x = (torch.tensor(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5
    model = nn.Sequential(nn.Conv2d(3, 8, 4), nn.Flatten(), nn.Linear(8, 2)).requires_grad_(False)
    model[2].weight *= 30
    torch.jit.script(model).save("model.pt")
    for place, label in enumerate(torch.multinomial((model(x) / 2).softmax(1), 1)[:, 0].tolist()):
        for folder in (f"val/{('cat', 'dog')[label]}", "new"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[place]).save(f"{folder}/{place:03}.png")
    assert (
        "--normalize" in ictool("predict", "model.pt", "--task", "multiclass", "--data", "new", "-o", "o.csv").refusal
    )
    assert ictool("calibrate", "model.pt", "--data", "val", "--normalize", "half").status == 0
    assert ictool("predict", OUTPUT, "--data", "new", "-o", "out.csv").status == 0
    out = read_csv("out.csv")
    assert out["file"][:2] == ["000.png", "001.png"]
    assert numbers(out["probability_dog"]) == pytest.approx(probabilities(OUTPUT, x.numpy())[:, 1], abs=1e-5)


def test_a_model_with_no_record_is_run_only_on_what_is_stated(ictool):
    write_csv("new.csv", {"b": [0, 3], "a": [1, 2]})
    job = "predict", save_identity("model.pt", 2), "--data", "new.csv", "-o", "out.csv"
    assert "--features" in ictool(*job).refusal
    assert "--task" in ictool(*job, "--features", "a,b").refusal
    assert ictool(*job, "--features", "a,b", "--task", "multiclass", "--classes", "cat,dog").status == 0
    assert read_csv("out.csv")["predicted"] == ["cat", "dog"]


def test_python_gives_a_table_for_a_module_and_rows_in_memory():
    model = nn.Linear(3, 3).requires_grad_(False)
    model.weight[:], model.bias[:] = torch.eye(3), 0
    x, y = drawn(2000, 3, 0)
    settings, x = ic_tool.Settings(decide="error=0.1", classes="a,b,c"), torch.tensor(x).float()
    calibrated = ic_tool.calibrate(model, {"validation": (x, y)}, settings).model
    table = ic_tool.predict(calibrated, x).table
    assert table.column_names == ["predicted", "probability_a", "probability_b", "probability_c", "decision"]
    assert table["probability_b"].to_numpy() == pytest.approx(calibrated(x).softmax(1)[:, 1].detach().numpy(), abs=1e-5)


def test_arrays_need_no_labels_and_keep_their_other_columns(ictool):
    ictool("calibrate", save_identity("model.pt", 2), "--data", save_rows("val.npz", *drawn(1000, 2, 0)))
    np.savez("new.npz", x=np.eye(2, dtype=np.float32), name=np.array(["a", "b"]))
    assert ictool("predict", OUTPUT, "--data", "new.npz", "-o", "out.csv").status == 0
    assert [read_csv("out.csv")[name] for name in ("name", "predicted")] == [["a", "b"], ["0", "1"]]


def test_stated_features_and_keys_leave_the_rest_of_the_encoding_as_recorded(ictool, with_a_spec):
    def shares(*flags):
        assert ictool(*PREDICT[:2], "-o", "out.csv", "--force", *flags).status == 0
        return read_csv("out.csv")["probability_yes"]

    write_csv("new.csv", {"amount": [450, ""], "region": ["south", "north"]})
    write_csv("renamed.csv", {"area": ["south", "north"], "sum": [450, ""]})
    expected = shares("--data", "new.csv")
    assert shares("--data", "new.csv", "--features", "amount,region") == expected
    assert shares("--data", "renamed.csv", "--features", "sum,area") == expected
    write_csv("odd.csv", {"amount": [450, 450], "region": ["south", "east"]})
    Path("odd.yaml").write_text("{test: odd.csv, table: {unknown: zeros}}")
    assert shares("--data", "odd.yaml")[0] == expected[0]


def test_features_in_another_order_than_recorded_stop_it(ictool):
    ictool("calibrate", *table_job(2))
    write_csv("new.csv", columns_of(np.eye(2)))
    assert ictool(*PREDICT, "--features", "x1,x0", "--json").stopped["doubts"] == ["columns"]
    assert not Path("out.csv").exists()


def test_evaluate_takes_the_target_and_classes_of_the_calibrations_spec(ictool):
    x, y = drawn(1000, 2, 0)
    write_csv("val.csv", {**columns_of(x), "outcome": np.array(["well", "ill"])[y]})
    Path("spec.yaml").write_text("{validation: val.csv, classes: [well, ill], table: {target: outcome}}")
    report = ictool("calibrate", save_identity("model.pt", 2), "--data", "spec.yaml", "--json")
    assert ictool("evaluate", OUTPUT, "--data", "val.csv", "--json").metrics == pytest.approx(report.metrics, abs=1e-5)


def test_an_empty_row_that_could_be_filled_is_not_dropped_in_silence(ictool, with_a_spec):
    Path("new.csv").write_text("amount,region\n450,south\n,\n500,north\n")
    assert "as on line 3" in ictool(*PREDICT, "--json").stopped["warnings"][0]


def test_a_lone_score_is_found_by_its_name_and_a_smoothed_threshold_decides_as_before(ictool):
    x, y = drawn(3000, 1, 0)
    votes = np.random.default_rng(0).binomial(15, 1 / (1 + np.exp(-x[:, 0]))) / 15
    write_csv("val.csv", {"score": votes, "label": y})
    flags = "--scores", "probabilities", "--threshold", "0.37", "-o", "map.ictool"
    assert ictool("calibrate", "--data", "val.csv", *flags).status == 0
    assert ictool("inspect", "map.ictool", "--json").json["calibration"]["smoothing"] > 0
    write_csv("new.csv", {"old_score": 1 - votes, "score": votes})
    assert ictool("predict", "map.ictool", *PREDICT[2:]).status == 0
    assert (numbers(read_csv("out.csv")["decision"]) == (votes >= 0.37)).all()
    write_csv("new.csv", {"p_0": 1 - votes})
    assert ictool("predict", "map.ictool", *PREDICT[2:], "--force", "--json").stopped["doubts"] == ["columns"]


@pytest.mark.parametrize("name", ["new.csv", "new.tsv"])
def test_a_lone_column_of_text_is_not_split_at_its_spaces(name):
    Path(name).write_text('sentence\na fine film\nnot so good\n"dull, and long"\n')
    table = read_table(Path(name), TableSpec(), ["sentence"], Messages(), fewest_columns=1)
    assert table.cells("sentence").to_pylist() == ["a fine film", "not so good", "dull, and long"]
