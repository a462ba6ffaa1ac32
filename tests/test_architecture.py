"""What import-linter cannot hold."""

import re
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "ic_tool"


def lines_with(pattern, *, outside):
    files = (path for path in SOURCE.glob("*/**/*.py") if path.relative_to(SOURCE).parts[0] != outside)
    return [f"{path}: {line}" for path in files for line in path.read_text().splitlines() if re.search(pattern, line)]


def test_settings_stop_at_the_commands():
    assert lines_with(r"\bSettings\b", outside="commands") == []


def test_few_lines_outside_the_tasks_ask_which_task_it_is():
    asking = lines_with(r"(is|not|in|==|!=) \(?Task\.|isinstance\((\w*\.)?(task|loss)\b", outside="tasks")
    assert len(asking) <= 10, asking
