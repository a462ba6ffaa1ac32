"""How often `each:` gates and the check for drift raise a false alarm, and how often they find a true fault.

python -m benchmarks.segments [JOBS]
"""

import sys

import numpy as np
import torch
from scipy.special import expit, logit

import ic_tool

GATE = "each:observed_expected<=1.25"


def sliced_job(seed, *, spoilt):
    """20 slices of 200 to 3,000 rows, with a rate of about 4 %. The first has 1,200, and if spoilt twice the rate."""
    chance = np.random.default_rng(seed)
    region = np.repeat(np.arange(20), [1200, *np.exp(chance.uniform(np.log(200), np.log(3000), 19)).astype(int)])
    predicted = 0.5 * chance.beta(1, 11.5, len(region))
    labels = chance.random(len(region)) < predicted * np.where(spoilt & (region == 0), 2, 1)
    data = {"logits": logit(predicted)[:, None], "y": labels.astype(int), "region": region}
    return ic_tool.evaluate(None, data, ic_tool.Settings(scores="logits", by="region", require=GATE, group="none"))


def month(seed, shift):
    """Eight columns, of which the first moves by `shift` deviations. Odd seeds have customers with five rows each."""
    chance = np.random.default_rng(seed)
    model = torch.nn.Linear(8, 1).requires_grad_(False)
    model.weight[:], model.bias[:] = torch.from_numpy(chance.normal(size=(1, 8)) / 2), -2

    def rows():
        customers = np.repeat(np.arange(int(chance.integers(500, 5000))), 5 if seed % 2 else 1)
        x = chance.normal(size=(len(customers), 8))[customers] + chance.normal(size=(len(customers), 8)) / 4
        return x.astype(np.float32), customers

    (x, customers), (today, _) = rows(), rows()
    today[:, 0] += shift
    y = chance.random(len(x)) < expit(model(torch.from_numpy(x)).numpy()[:, 0])
    data = {"test": {"x": x, "y": y.astype(int), "customer": customers}, "unlabeled": today}
    return ic_tool.evaluate(model, data, ic_tool.Settings(group="customer", no_cache=True)).drift


def main(jobs=200):
    print("| Jobs | Alarm | Raised |\n|---|---|--:|")
    for name, spoilt in (("20 sound slices", False), ("One slice at twice its predicted 4 %", True)):
        reports = [sliced_job(seed, spoilt=spoilt) for seed in range(jobs)]
        print(f"| {name} | `{GATE}` fails | {sum(each.gates[0].status == 'failed' for each in reports)} of {jobs} |")
        named = sum(any(part.gap.is_clear for part in each.slices) for each in reports)
        print(f"| | A slice's verdict names a gap | {named} of {jobs} |", flush=True)
    for name, shift in (("Quiet months", 0), ("One column of eight moves by half a deviation", 0.5)):
        print(f"| {name} | Drift | {sum(month(seed, shift).differs for seed in range(jobs))} of {jobs} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
