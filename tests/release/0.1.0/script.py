"""A program written against release 0.1.0, which uses each public Python name. Never edit it to keep it running."""

import json
from pathlib import Path

import ic_tool
from ic_tool import InputError, Settings, __version__, calibrate, evaluate, fold, inspect, reliability
from ic_tool.models.concrete_dropout import ConcreteDropout

NAMES = {"InputError", "Settings", "__version__", "calibrate", "evaluate", "fold", "inspect", "reliability"}
assert NAMES.issubset(ic_tool.__all__)
assert __version__.count(".") == 2
assert ConcreteDropout.__module__ == "ic_tool.models.concrete_dropout"

ARCH = "code_for_fixtures.py:tabular"
every_field = Settings(
    **dict.fromkeys(["weights", "head", "task", "input_shape", "normalize", "resize", "crop", "batch_size", "workers"]),
    **dict.fromkeys(["limit", "max_memory", "cache_dir", "fit_split", "lr", "sgd_batch_size", "split", "mc_dropout"]),
    **dict.fromkeys(["baseline", "curves"]),
    **dict.fromkeys(["no_temperature", "use_training_rows", "allow_mismatch", "dry_run", "all_rows"], False),
    arch=ARCH,
    arch_arg=(),
    device="cpu",
    seed=0,
    cache_size="1GiB",
    no_cache=True,
    mode="T",
    l2="auto",
    solver="exact",
    epochs=100,
    ensemble_loss="log",
    ensemble=False,
    bins=10,
    by="class",
    require=("nll<=5",),
    strict=False,
    report=("out/report.json", "out/report.md", "out/report.xml"),
    predictions="out/rows.csv",
    changes="out/changes.svg",
)
report = calibrate("tabular.pt", "arrays.npz", every_field, output="out/better.pt", force=False, trust=False)
assert report.passed
assert (report.rows, report.in_sample, report.task) == (60, False, "multiclass")
assert (report.calibration.mode, report.calibration.outputs) == ("T", (str(Path("out/better.pt")),))
assert [gate.status for gate in report.gates] == ["passed"]
assert all(isinstance(text, str) for text in (*report.warnings, *report.notes))
assert json.loads(report.to_json()) == json.loads(Path("out/report.json").read_text())

settings = Settings(arch=ARCH, no_cache=True)
again = evaluate([Path("out/better.pt")], Path("arrays.npz"), settings, trust=False)
assert abs(again.results[-1].metrics["ece"] - report.results[-1].metrics["ece"]) < 1e-6

drawn = reliability("tabular.pt", "arrays.npz", settings, output="out/diagram.svg")
assert len(drawn.results[0].reliability) == 10
assert Path("out/diagram.svg").exists()

folded = fold("tabular.pt", "out/better.pt.ictool", settings, output="out/folded.pt")
assert (folded.head, folded.warnings) == (("3",), ())
assert folded.output.read_bytes() == Path("out/better.pt").read_bytes()
assert fold("tabular.pt", None, settings, temperature=2.0, output="out/cooler.pt", force=True).output.exists()
undone = fold("out/better.pt", "out/better.pt.ictool", settings, undo=True, output="out/undone.pt")
assert undone.output.read_bytes() == Path("tabular.pt").read_bytes()

found = inspect("out/better.pt", settings, data=None, trust=False)
assert (found.calibrated, found.head.outputs, found.head.width, found.dropout_rates) == ("T", 3, 6, (0.1,))

try:
    evaluate("absent.pt", "arrays.npz")
except InputError as error:
    print(error)
else:
    raise AssertionError("a missing model was accepted")
