import hashlib
import html
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.networks import ARCH, Net, save_model, save_splits


@pytest.fixture
def opening(ictool):
    save_splits(net := Net().eval(), test=2000)
    save_model(net, "model.pt", "state dict")

    def first_sentence(command, *flags):
        reports = [f"--report=r.{suffix}" for suffix in ("md", "html", "json", "xml")]
        last = ictool(command, *flags, *ARCH, "--data", "spec.yaml", *reports).stdout.splitlines()[-1]
        assert Path("r.md").read_text().split("\n\n")[1].replace("\\", "") == f"**{last}**"
        assert html.unescape(Path("r.html").read_text().partition("<p><strong>")[2]).startswith(last)
        assert json.loads(Path("r.json").read_text())["conclusion"] == last
        assert ElementTree.parse("r.xml").find("testsuite/system-out").text.startswith(last)
        return last

    return first_sentence


def test_it_says_what_was_done_and_gained_and_names_both_checkpoints(opening):
    sentence = opening("calibrate", "model.pt", "--mode", "O", "-o", "new.pt")
    assert re.fullmatch(r"Improved: loss from \S+ to \S+ on 1,000 test rows; wrote new.pt.", sentence)
    for text in (Path("r.md").read_text(), Path("r.html").read_text()):
        assert text.count("expected calibration error") == text.count("Inference Calibration of the output") == 1
        assert all(hashlib.sha256(Path(name).read_bytes()).hexdigest() in text for name in ("model.pt", "new.pt"))


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("calibrate", "model.pt", "--require", "nll<=0.01"), "Stopped: nll<=0.01 is not met, so no model"),
        (("calibrate", "model.pt", "--fit-split", "all"), "Changed as asked, with no gain shown"),
        (("calibrate", "model.pt", "--normalize", "half"), "Stopped: a doubt is open (preprocessing)"),
        (("evaluate", "model.pt", "--require", "nll<=9"), "Passed every gate"),
        (("evaluate", "model.pt", "--require", "nll<=0"), "Failed: nll<=0 is not met"),
        (("evaluate", "model.pt", "--require", "nll<=9", "--normalize", "half"), "Failed: a doubt is open"),
        (("evaluate", "model.pt", "--normalize", "half"), "Measured, but a doubt is open"),
        (("evaluate", "model.pt"), "Measured: loss"),
    ],
)
def test_the_last_line_is_the_verdict_and_opens_every_report(opening, arguments, advice):
    assert opening(*arguments).startswith(advice)
