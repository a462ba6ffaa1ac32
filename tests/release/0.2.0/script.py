"""A program written against release 0.2.0, which uses what that added. Never edit it to keep it running."""

import json
import runpy

import numpy as np
import torch

import ic_tool
from ic_tool import InputError, Settings

code = runpy.run_path("code_for_fixtures.py")
module = code["fraud"]()
module.load_state_dict(torch.load("fraud.pt"))
arrays = dict(np.load("fraud.npz"))

every_new_field = Settings(
    **dict.fromkeys(["scores", "interpolation", "tokenizer", "max_length", "time", "unlabeled", "loss", "ignore"]),
    group="customer",
    sample_weight="amount",
    prior=0.2,
    threshold=0.3,
    batchnorm=False,
    fail_on_warning=True,
)
report = ic_tool.calibrate(module, arrays, every_new_field)
assert report.passed
assert report.warnings == ()
assert not torch.equal(report.model[-1].weight, module[-1].weight)
fields = json.loads(report.to_json())
assert (fields["groups"], fields["positive_class"], fields["prior"]["shares"]) == (100, "1", [0.8, 0.2])
assert 0 < fields["threshold"] < 1
assert {"auc", "average_precision", "base_rate", "precision", "recall"} <= set(report.results[-1].metrics)
assert str(report)
assert "<table" in report._repr_html_()

again = ic_tool.evaluate([module, report.model], arrays, Settings(require="nll<=5"))
assert (again.passed, again.rows) == (True, report.rows)
assert abs(again.results[-1].metrics["nll"] - report.results[-1].metrics["nll"]) < 1e-6

x, y = torch.tensor(arrays["x"]), torch.tensor(arrays["y"])
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x[300:], y[300:]), 32, shuffle=True)
split = ic_tool.calibrate(module, {"val": (x[:300], y[:300]), "test": loader}, Settings(mode="T"), output="out/t.pt")
assert split.calibration.temperature > 1
assert not ic_tool.calibrate(module, (x, y), Settings(require="nll<=0.001")).passed

scores = Settings(scores="probabilities")
mapped = ic_tool.calibrate(None, "scores.npz", scores, output="out/map.ictool")
assert ic_tool.evaluate("out/map.ictool", "scores.npz", scores).rows == mapped.rows
folded = ic_tool.fold("fraud.pt", "out/map.ictool", Settings(arch="code_for_fixtures.py:fraud"), output="out/f.pt")
assert folded.passed
assert folded.output.exists()

try:
    ic_tool.evaluate("absent.pt", "arrays.npz")
except InputError as error:
    print(error)
else:
    raise AssertionError("a missing model was accepted")
