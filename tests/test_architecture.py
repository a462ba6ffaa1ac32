"""What import-linter cannot hold."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "ic_tool"


def lines_with(pattern, *, outside):
    files = (path for path in SOURCE.glob("*/**/*.py") if path.relative_to(SOURCE).parts[0] != outside)
    return [f"{path}: {line}" for path in files for line in path.read_text().splitlines() if re.search(pattern, line)]


def test_settings_stop_at_the_commands():
    assert lines_with(r"\bSettings\b", outside="commands") == []


def test_few_lines_outside_the_tasks_ask_which_task_it_is():
    asking = lines_with(r"(is|not|in|==|!=) \(?Task\.|isinstance\((\w*\.)?(task|loss)\b", outside="tasks")
    assert len(asking) <= 10, asking


def test_only_the_matchers_know_rows_from_pixels_words_answers_and_boxes():
    pattern = r"position_axes|has_label_maps|first_pieces|(Row|Grid|Word|Position)Matcher|matching\.(?!matcher )"
    pattern += r"|backends\.(detector|language|mapped|scores)"
    asking = lines_with(pattern, outside="matching")
    assert [each for each in asking if re.search(r"[/\\](pipeline|fit|metrics|report)[/\\]", each.split(": ")[0])] == []


def test_the_pipeline_and_the_fit_name_no_flag():
    files = (path for folder in ("pipeline", "fit", "matching") for path in (SOURCE / folder).rglob("*.py"))
    assert [path.name for path in files if re.search(r"--[a-z]", path.read_text("utf-8"))] == []


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions count too."""
    graph = pytest.importorskip("grimp").build_graph("ic_tool", "ictool_cli", cache_dir=None)
    TopologicalSorter({each: graph.find_modules_directly_imported_by(each) for each in graph.modules}).prepare()
    assert len(graph.modules) > 100
