"""Run benchmarks, and put what they print into docs/results.md.

    python -m benchmarks.results [WORD...]

Each section of that page describes its method, and then names its command in a comment. All that follows the comment,
up to the next section, is the command's output. Words choose the commands that hold one.
"""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
COMMAND = re.compile(r"<!-- python -m (.+) -->")


def with_output(page: str, command: str, output: str) -> str:
    before, mark, rest = page.partition(f"<!-- python -m {command} -->")
    following = re.search(r"^## ", rest, re.MULTILINE)
    return f"{before}{mark}\n\n{output.strip()}\n" + (f"\n{rest[following.start() :]}" if following else "")


def main(words: list[str]) -> None:
    for command in COMMAND.findall(PAGE.read_text("utf-8")):
        if not words or any(word in command for word in words):
            print(f"$ python -m {command}", file=sys.stderr, flush=True)
            run = subprocess.run([sys.executable, "-m", *command.split()], stdout=subprocess.PIPE, check=True)
            PAGE.write_text(with_output(PAGE.read_text("utf-8"), command, run.stdout.decode()), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
