import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.data.open_dataset import open_dataset
from ic_tool.data.spec import read_spec
from tests.command import save_identity, save_rows

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))
DEEP_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 40))
FULL = """version: 1
train: rows.csv
test: rows.csv
task: regression
images: {resize: 256, crop: [224, 224], mean: [0.5, 0.5, 0.5], std: [0.2, 0.2, 0.2]}
table:
  target: price
  features: &names [rooms, age, region]
  standardize: {mean: [1, 2], std: [3, 4]}
  missing: {age: 30, region: median}
  categories: {region: [north, south]}
  encoding: onehot
  target_scale: {mean: 0, std: 1e5}
  separator: ","
  decimal: "."
  file_encoding: utf-8
  header: true
"""


def spec(text, encoding="utf-8"):
    Path("data.yaml").write_bytes(text.encode(encoding))
    return read_spec(Path("data.yaml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trian: a", 'line 1: unknown key "trian". Did you mean "train"?'),
        (
            "test: a\ntable:\n  standardise: true",
            'line 3: unknown key "table.standardise". Did you mean "standardize"?',
        ),
        ("test: a\ntable:\n  standardize: {mean: 0, sd: 1}", 'Did you mean "std"?'),
        ("test: a\ntarget: y", 'line 2: unknown key "target". It belongs under "table".'),
        ("test: a\ntable: {target: y, task: binary}", "It belongs at the top"),
        ("test: a\ntask: regresion", 'line 2: "task" cannot be "regresion". Did you mean "regression"?'),
        ("test: a\ntest: b", 'line 2: "test" was set already'),
        ("version: 2\nfuture: a", "line 1: version 2 is not one that this ictool reads"),
        ("test: a\nimages:\n  mean: 0\n  std: [0]", 'line 4: "images.std[0]" should be greater than 0'),
        ("test: a\nimages: {mean: 0.5}", "give both mean and std"),
        ("test: a\nimages: {resize: 100000}", "less than or equal to 8192"),
        ("test: a\ntable: {features: [a, b, A]}", '"a" is listed twice'),
        ("test: a\ntable: {target: y, features: [x, Y]}", '"Y" is both a target and a feature'),
        ("test: a\ntable: {file_encoding: rot13}", '"rot13" is unknown'),
        ("", "names no data"),
        ("- a", "should hold `key: value` pairs"),
        ("test: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("test: &a [*a]", "recursion depth"),
        pytest.param("test: " + "[" * 5000, "recursion depth", id="nesting"),
        pytest.param(DEEP_ALIASES, "data.yaml", id="nested aliases"),
        pytest.param(LAUGHS, "limit of 200,000 values", id="expansion"),
        pytest.param("#" * (2**20 + 1), "limit of 1 MiB", id="size"),
    ],
)
def test_a_faulty_spec_is_refused_with_its_line_and_remedy(text, message, ictool):
    Path("data.yaml").write_text(text)
    refusal = ictool("evaluate", save_identity("model.pt", 2), "--data", "data.yaml").refusal
    assert "data.yaml" in refusal
    assert message in refusal


def test_words_that_yaml_once_took_for_other_things_stay_words():
    assert spec("test: a\nclasses: [no, on, 007, 1:30, 2020-01-01, 3]").classes == (
        *("no", "on", "007", "1:30", "2020-01-01", "3"),
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_spec_saved_on_windows_reads_the_same(encoding):
    text = FULL.replace("north", "nördlich")
    assert spec(text.replace("\n", "\r\n"), encoding) == spec(text)


def test_paths_are_relative_to_the_spec():
    Path("project/rows").mkdir(parents=True)
    save_rows("project/rows/a.npz", [[1]], [0])
    Path("project/data.yaml").write_text("test: rows\\a.npz")
    dataset = open_dataset("project/data.yaml")
    assert len(dataset.split(Split.TEST)) == 1
    assert dataset.paths == (Path("project/data.yaml"), Path("project/rows/a.npz"))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("cifar-10", 'Did you mean "cifar10"'),
        ("row.npz", 'Did you mean "rows.npz"'),
        ("book.xlsx", "is no kind of data"),
        ("table.yaml", '"standardize" applies to tables'),
        ("x" * 5000, "not a usable path"),
        ("", "is empty"),
    ],
    ids=lambda value: value[:20],
)
def test_a_reference_that_names_no_data_is_refused(reference, message):
    save_rows("rows.npz", [[1]], [0])
    Path("book.xlsx").touch()
    Path("table.yaml").write_text("test: rows.npz\ntable: {standardize: true}")
    with pytest.raises(InputError, match=message):
        open_dataset(reference)


def test_the_yaml_reader_imports_no_torch():
    code = "import sys, ic_tool.data.yaml_file; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def mutate(text, chance):
    pieces = [
        *"[]{}:,-&*!|>'\"#?%@\t\n\0 ",
        "~",
        "<<: ",
        "*names",
        "!!int ",
        "!!bool ",
        "!!map ",
        ".nan",
        "1e999",
        "---\n",
    ]
    values = ["[]", "{}", "null", "true", "-1", "0", "1e308", "''", "[[a]]", "{1: 2}", "age", "*names", '"\\ud800"']
    if chance.random() < 0.4:
        lines = text.splitlines(keepends=True)
        lines.pop(chance.randrange(len(lines)))
        return "".join(lines)
    if chance.random() < 0.4:
        place = chance.randrange(len(text))
        return text[:place] + chance.choice(pieces) + text[place + chance.randrange(4) :]
    word = chance.choice(list(re.finditer(r"\[[^]]*\]|[\w.]+(?![\w.:])", text)))
    return text[: word.start()] + chance.choice(values) + text[word.end() :]


def test_fuzzed_specs_are_read_or_cleanly_refused():
    Path("rows.csv").write_text("rooms,age,region,price\n1,,north,5\n2,3,south,7.5\n3,4,,9\n")
    refused = 0
    for seed in range(400):
        chance, text = random.Random(seed), FULL
        for _ in range(chance.randint(1, 2)):
            text = mutate(text, chance)
        Path("data.yaml").write_text(text)
        try:
            dataset = open_dataset("data.yaml")
            rows = dataset.split(min(dataset.given))
            assert rows.targets(dataset.labelling(outputs=1)).isfinite().all()
            assert next(rows.batches(8, Preprocessing())).isfinite().all()
        except InputError:
            refused += 1
    assert 200 < refused < 350
