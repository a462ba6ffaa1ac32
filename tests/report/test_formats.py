import csv
import json
import math
import re
from html.parser import HTMLParser
from importlib.resources import files
from pathlib import Path
from xml.etree import ElementTree

import pyarrow.parquet
import pytest
import torch
from jsonschema import Draft202012Validator
from markdown_it import MarkdownIt

from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError
from ic_tool.core.files import write_together
from ic_tool.core.messages import Doubt, Messages, doubt, note
from ic_tool.core.predictions import Labelling
from ic_tool.metrics.gates import parse_gate
from ic_tool.metrics.slices import Slicing
from ic_tool.pipeline.measure import Entry
from ic_tool.report.writers import report_output
from tests.command import save_identity
from tests.simulated import ROW_TASKS, build_report, calibrated, compare, save_predictions, with_outputs

SCHEMA = json.loads(files("ic_tool.report").joinpath("report.schema.json").read_text())
AWKWARD = ["[red]", "<b>", "a|b", "$x$", "=1+1", "*a*", "_a_", "`a`", "&amp;", "a\\", ":smile:", "[a](b)", "{{ 1 }}"]


def closed(schema):
    """The schema lets later releases add fields. This one must publish all that it prints."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    shut = {"additionalProperties": False} if "properties" in schema and "type" in schema else {}
    return {key: closed(value) for key, value in schema.items()} | shut


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.texts, self.tags, self.addresses = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def rendered(markdown):
    return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


@pytest.mark.parametrize("task", ROW_TASKS)
def test_json_follows_the_published_schema(ictool, task):
    Draft202012Validator.check_schema(SCHEMA)
    data = save_predictions(calibrated(task, 300, outputs=3))
    shared = (
        *data,
        "--allow-mismatch",
        "--json",
        "--by",
        "class",
        "--require",
        "mae<=baseline" if task == "regression" else "nll<=baseline",
    )
    for command in (
        ("evaluate", "model.pt", "model.pt", "--ensemble", "--baseline", "bold.pt", *shared, "--report", "r.json"),
        ("calibrate", "bold.pt", *shared, "--report", "r.json"),
    ):
        outcome = ictool(*command)
        Draft202012Validator(closed(SCHEMA)).validate(outcome.json)
        assert Path("r.json").read_text() == outcome.stdout


def test_failures_and_other_commands_follow_the_schema_too(ictool):
    data = save_predictions(calibrated(Task.BINARY, 50))
    for command in (("evaluate", "absent.pt", *data), ("inspect", "model.pt"), ("reliability", "model.pt", *data)):
        Draft202012Validator(SCHEMA).validate(json.loads(ictool(*command, "--json").stdout))
    assert not Draft202012Validator(SCHEMA).is_valid({"schema_version": 1, "command": "evaluate", "warnings": []})


def test_an_infinite_loss_is_null_and_every_format_copes():
    rows = calibrated(Task.MULTICLASS, 20)
    impossible = rows.outputs.clone()
    impossible[0, rows.targets[0]] = -math.inf
    report = compare(rows, with_outputs(rows, impossible), gates=[parse_gate("nll<=baseline")])
    for suffix in (".json", ".md", ".xml", ".html"):
        write_together([report_output(lambda: report, Path(f"report{suffix}"))])
    assert json.loads(Path("report.json").read_text())["results"][1]["metrics"]["nll"] is None
    assert not report.passed


@pytest.mark.parametrize("task", ROW_TASKS)
def test_a_report_is_never_built_on_a_nan(task):
    rows = calibrated(task, 20)
    rows.outputs[11, 0] = math.nan
    with pytest.raises(InputError, match="row 11"):
        compare(rows, rows)


def test_awkward_class_names_are_just_text_everywhere(ictool):
    columns = [f"z{index}" for index in range(len(AWKWARD))]
    with Path("rows.csv").open("w", newline="") as file:
        logits = (3 * torch.eye(len(AWKWARD))).tolist()
        csv.writer(file).writerows(
            [[*columns, "y"], *([*row, name] for row, name in zip(logits, AWKWARD, strict=True))]
        )
    Path("data.yaml").write_text(json.dumps({"test": "rows.csv", "classes": AWKWARD, "table": {"target": "y"}}))
    command = ("evaluate", save_identity("$x$ <i>[red].pt", len(AWKWARD)), "--data", "data.yaml", "--by", "class")
    reports = [flag for suffix in ("md", "html", "xml", "json") for flag in ("--report", f"r.{suffix}")]
    outcome = ictool(*command, *reports, "--predictions", "p.csv")
    assert {*AWKWARD} <= {line.split("  ")[0] for line in outcome.stdout.splitlines()}
    for page in (rendered(Path("r.md").read_text()), Page(Path("r.html").read_text())):
        assert {*AWKWARD, "$x$ <i>[red].pt"} <= set(page.texts)
        assert "i" not in page.tags
    assert "$x$" not in Path("r.md").read_text()  # GitHub would set it as a formula
    assert {part["name"] for part in json.loads(Path("r.json").read_text())["slices"]} == {*AWKWARD}
    assert ElementTree.parse("r.xml").find(".//testcase").get("classname") == "$x$ <i>[red].pt"
    actual = [row["actual"] for row in csv.DictReader(Path("p.csv").read_text().splitlines())]
    assert actual == [name.replace("=", "'=") for name in AWKWARD]
    assert ictool(*command, "--predictions", "p.parquet").status == 0
    assert pyarrow.parquet.read_table("p.parquet")["actual"].to_pylist() == AWKWARD


@pytest.mark.parametrize("suffix", [".md", ".xml", ".html"])
def test_control_characters_are_spelt_out(suffix):
    name = "a\x1b[2J\x00\n\u202e\udc80b"
    entries = [Entry(name, "model", calibrated(Task.BINARY, 30))]
    said = {
        "messages": Messages([doubt(Doubt.INPUTS, name), note(name)]),
        "provenance": {name: name},
        "by": [Slicing("class")],
    }
    write_together(
        [
            report_output(
                lambda: build_report("evaluate", entries, Labelling(Task.BINARY, (name, "b")), **said),
                Path(f"r{suffix}"),
            )
        ]
    )
    text = Path(f"r{suffix}").read_text()
    assert not re.search("[\x00\x1b\u202e]", text)
    shown = rendered(text).texts if suffix == ".md" else [text]
    assert any(r"a\x1b[2J\x00\n\u202e\udc80b" in each for each in shown)


def test_the_page_needs_nothing_else_and_shows_everything(ictool):
    data = save_predictions(calibrated(Task.MULTICLASS, 400))
    report = ictool("calibrate", "bold.pt", *data, "--by", "class", "--report", "r.html", "--json").json
    page = Page(Path("r.html").read_text())
    assert len(page.addresses) > len(report["results"])
    assert all(address.startswith("data:image/svg+xml") for address in page.addresses)
    assert not page.tags & {"script", "link", "iframe"}
    wanted = (f"{report['results'][-1]['metrics']['ece']:.4f}", "worst first", "How this was made", "Candidates")
    assert all(each in "".join(page.texts) for each in wanted)


@pytest.mark.parametrize(("strict", "failures", "skipped"), [(False, 1, 1), (True, 2, 0)])
def test_junit_has_a_case_for_each_gate(strict, failures, skipped):
    rows = calibrated(Task.MULTICLASS, 200)
    texts = ["accuracy>=0.1", "accuracy>=0.99", "accuracy>=baseline"]
    report = compare(rows, with_outputs(rows, rows.outputs**3), gates=[*map(parse_gate, texts)], strict=strict)
    write_together([report_output(lambda: report, Path("r.xml"))])
    suite = ElementTree.parse("r.xml").find("testsuite")
    assert [case.get("name") for case in suite.iter("testcase")] == texts
    assert int(suite.get("failures")) == len(suite.findall("testcase/failure")) == failures
    assert int(suite.get("skipped")) == len(suite.findall("testcase/skipped")) == skipped


def test_a_name_with_no_suffix_is_appended_to(ictool):
    Path("summary").write_text("An earlier step")
    ictool("evaluate", "model.pt", *save_predictions(calibrated(Task.BINARY, 50)), "--report", "summary")
    assert Path("summary").read_text().startswith("An earlier step\n## ictool evaluate: model.pt\n")


@pytest.mark.parametrize(
    ("flag", "path", "cause"),
    [
        ("--report", "r.txt", "Choose from: .html, .json, .md, .xml"),
        ("--report", ".", "is a folder"),
        ("--report", "rows.npz/r.md", "is a file"),
        ("--predictions", "p.xlsx", "Choose from: .csv, .parquet"),
        ("--output", "plot.jpg", "Choose from: .png, .svg, .pdf"),
    ],
)
def test_a_bad_destination_is_refused_before_the_model_is_opened(ictool, flag, path, cause):
    data = save_predictions(calibrated(Task.BINARY, 10))
    assert cause in ictool("reliability" if flag == "--output" else "evaluate", "absent.pt", *data, flag, path).refusal
