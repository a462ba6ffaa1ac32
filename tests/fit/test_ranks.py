"""Training rows sharded over real processes give the fit of one process. Run as a module, this file is one rank."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from ic_tool.core.choices import Solver, Task
from ic_tool.core.features import Chunk, Features
from tests.fit.simulated import fitted, simulate, torch_loss

SHARDS = (0.0, 0.3, 0.3, 1.0)  # uneven, and the second rank has no rows
FITS = [
    (Task.MULTICLASS, 9000, {}),  # a sampled Hessian
    (Task.MULTICLASS, 101_000, {"mode": "O", "l2": 1e-4}),  # solved on samples first, in float32
    (Task.REGRESSION, 300, {"memory": 1}),
    (Task.MULTILABEL, 300, {"solver": Solver.SGD, "epochs": 2}),
]


def losses(rank=None):
    torch.manual_seed(0)
    for task, rows, options in FITS:
        head, x, y = simulate(task, rows + 600)
        train = Features.of(x[:rows], y[:rows])
        if rank is not None:
            mine = torch.arange(int(SHARDS[rank] * rows), int(SHARDS[rank + 1] * rows))
            train = Features((partial(Chunk, x[mine], y[mine], mine),) * bool(len(mine)), rows, x.shape[1], True)
        fit = fitted(task, head, train, (x[rows:-300], y[rows:-300]), **options)
        yield torch_loss(task, fit.stages[-1].head, x[-300:], y[-300:])


def test_three_uneven_ranks_find_the_head_of_one_process(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    start = partial(
        subprocess.Popen,
        cwd=Path(__file__).parents[2],
        env={**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        text=True,
    )
    ranks = [
        start([sys.executable, "-m", "tests.fit.test_ranks", str(rank), tmp_path / "meeting"]) for rank in range(3)
    ]
    try:
        printed = [rank.communicate(timeout=600)[0].splitlines()[-1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert len(set(printed)) == 1
    assert list(map(float, printed[0].split())) == pytest.approx(list(losses()), abs=1e-5)


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo", Path(sys.argv[2]).as_uri(), rank=int(sys.argv[1]), world_size=3)
    print(*losses(int(sys.argv[1])))
    torch.distributed.destroy_process_group()
