"""What each mode does, and what it does not depend on."""

from functools import partial

import pytest
import torch
from torch import nn

from benchmarks.do_no_harm import HARM, trial
from ic_tool.core.choices import Solver, Task
from ic_tool.core.errors import InputError
from ic_tool.core.features import Chunk, Features
from ic_tool.core.head import Head
from ic_tool.fit.memorisation import training_rows_can_help
from ic_tool.tasks.table import TASKS
from tests.fit.simulated import fitted, simulate, torch_loss
from tests.simulated import ROW_TASKS


def thirds(x, y):
    return zip(x.chunk(3), y.chunk(3), strict=True)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("with_training", [True, False])
@pytest.mark.parametrize("task", ROW_TASKS)
def test_auto_comes_near_the_best_head_for_every_task(task, with_training, bias):
    head, x, y = simulate(task, 3600, bias=bias)
    train, validation, test = thirds(x, y)
    fit = fitted(task, head, train if with_training else None, validation)
    best = fitted(task, head, test, None, l2=0.0, temperature=False).stages[-1].head
    assert torch_loss(task, fit.stages[-1].head, *test) < 1.07 * torch_loss(task, best, *test)
    assert (fit.stages[-1].head.bias is not None) == bias
    assert [each.name for each in fit.candidates if each.verdict == "chosen"] == [fit.chosen] == [fit.stages[-1].name]


def test_auto_takes_only_a_temperature_where_only_the_scale_is_wrong():
    head, x, y = simulate(Task.MULTICLASS, 3000, sharpness=3.0, error=0.0)
    fit = fitted(Task.MULTICLASS, head, None, (x, y))
    assert (fit.mode, fit.chosen, fit.temperature) == ("T", "T", pytest.approx(3, rel=0.08))


def test_auto_seldom_harms_a_calibrated_model():
    trials = [trial(seed, most_rows=500, most_classes=12) for seed in range(1000, 1020)]
    assert sum(each.harm > HARM for each in trials) <= 3  # at a rate of 5 %, more has a chance of 1.6 %
    assert sum(each.chosen == "unchanged" for each in trials) >= 15


@pytest.mark.parametrize("options", [{}, {"l2": 0.01}, {"solver": Solver.SGD, "epochs": 2}])
@pytest.mark.parametrize("with_training", [True, False])
@pytest.mark.parametrize("width", [2, 8])
def test_d_and_b_give_the_head_of_mode_a(options, with_training, width):
    head, x, y = simulate(Task.MULTICLASS, 900, width, outputs=4)
    train, validation, _ = thirds(x, y)
    fit = fitted(Task.MULTICLASS, head, train if with_training else None, validation, mode="A", **options)
    expected = head.logits(x * fit.feature_scale + fit.feature_offset) / fit.temperature
    torch.testing.assert_close(fit.stages[-1].head.logits(x), expected)


def test_memorised_training_rows_leave_the_work_to_the_temperature():
    head, x, y = simulate(Task.MULTICLASS, 6000, sharpness=3.0, error=0.0)
    (seen, _), validation, test = thirds(x, y)
    remembered = head.logits(seen).argmax(1)
    remembered[:2] = (remembered[:2] + 1) % 3
    fit = fitted(Task.MULTICLASS, head, (seen, remembered), validation, mode="O")
    assert fit.temperature == pytest.approx(3, rel=0.15)
    before = torch_loss(Task.MULTICLASS, head, *test)
    assert torch_loss(Task.MULTICLASS, fit.stages[0].head, *test) == pytest.approx(before, rel=0.05)

    can_help = partial(training_rows_can_help, TASKS[Task.MULTICLASS], head, validation=Features.of(*validation))
    assert not can_help(Features.of(seen, remembered))
    assert can_help(Features.of(*test))
    assert can_help(Features.of(seen[2:12], remembered[2:12]))  # too few rows to be sure


def test_temperature_after_a_refit_on_validation_rows_is_out_of_fold():
    head, x, y = simulate(Task.MULTICLASS, 6000, 60, 5, sharpness=1.0, error=0.0)
    fit = fitted(Task.MULTICLASS, head, None, (x[:300], y[:300]), mode="O", l2=1e-3)
    refitted, tempered = (torch_loss(Task.MULTICLASS, stage.head, x[300:], y[300:]) for stage in fit.stages)
    assert fit.temperature > 2  # in-sample logits would ask for less than 1
    assert tempered < 0.7 * refitted


@pytest.mark.parametrize("options", [{}, {"mode": "T"}, {"solver": Solver.SGD, "epochs": 2, "l2": 0.1}])
@pytest.mark.parametrize("task", [Task.MULTICLASS, Task.MULTILABEL])
def test_result_depends_on_neither_chunks_nor_memory(task, options):
    head, x, y = simulate(task, 900)
    train, validation, _ = thirds(x, y)

    def scattered(x, y):
        parts = torch.randperm(len(x)).tensor_split([1, 120])
        return Features(tuple(partial(Chunk, x[part], y[part], part) for part in parts), *x.shape)

    whole, again = (fitted(task, head, train, validation, **options) for _ in range(2))
    pieces = fitted(task, head, scattered(*train), scattered(*validation), memory=1, **options)
    assert torch.equal(whole.stages[-1].head.weight, again.stages[-1].head.weight)
    assert (pieces.chosen, pieces.penalty) == (whole.chosen, whole.penalty)
    torch.testing.assert_close(pieces.stages[-1].head.weight, whole.stages[-1].head.weight, atol=1e-6, rtol=0)


@pytest.mark.parametrize("mode", ["O", "A"])
def test_sgd_takes_the_steps_that_torch_takes(mode):
    head, x, y = simulate(Task.MULTICLASS, 50)
    weight, bias, d, b = map(
        nn.Parameter, (head.weight + 0, head.bias + 0, torch.ones(8).double(), torch.zeros(8).double())
    )
    optimiser = torch.optim.SGD([weight, bias] if mode == "O" else [d, b], lr=0.1)
    options = {"solver": Solver.SGD, "epochs": 3, "learning_rate": 0.1, "sgd_batch_size": 50, "temperature": False}
    epochs = fitted(Task.MULTICLASS, head, (x, y), None, mode=mode, **options).epochs
    assert len(epochs) == 3
    for after in epochs:
        optimiser.zero_grad()
        nn.functional.cross_entropy((x * d + b) @ weight.T + bias, y).backward()
        optimiser.step()
        torch.testing.assert_close(after.logits(x), ((x * d + b) @ weight.T + bias).detach())


@pytest.mark.parametrize("mode", ["O", "A"])
def test_penalised_sgd_approaches_the_exact_fit(mode):
    head, x, y = simulate(Task.REGRESSION, 100, width=3)
    options = {"mode": mode, "l2": 0.5}
    exact = fitted(Task.REGRESSION, head, (x, y), None, **options)
    sgd = fitted(Task.REGRESSION, head, (x, y), None, solver=Solver.SGD, epochs=2000, learning_rate=0.01, **options)
    torch.testing.assert_close(sgd.stages[-1].head.weight, exact.stages[-1].head.weight, atol=0.01, rtol=0)


def test_sgd_picks_a_stable_rate_for_large_features_and_refuses_to_diverge():
    head, x, y = simulate(Task.REGRESSION, 600)
    head, x = Head(head.weight / 1e4, head.bias), x * 1e4
    fit = fitted(Task.REGRESSION, head, (x, y), None, solver=Solver.SGD, epochs=20)
    assert torch_loss(Task.REGRESSION, fit.stages[-1].head, x, y) < 0.8 * torch_loss(Task.REGRESSION, head, x, y)
    with pytest.raises(InputError, match="diverged"):
        fitted(Task.REGRESSION, head, (x, y), None, solver=Solver.SGD, learning_rate=0.1)


def test_separable_rows_with_no_penalty_stop_at_a_cap_and_warn():
    head, x, _ = simulate(Task.MULTICLASS, 40)
    fit = fitted(Task.MULTICLASS, head, (x, head.logits(x).argmax(1)), None, l2=0.0, temperature=False)
    assert "separable" in fit.messages[0].text
    assert fit.stages[-1].head.weight.isfinite().all()


def test_a_model_that_can_only_be_scaled_gets_a_temperature():
    head, x, y = simulate(Task.MULTICLASS, 500)
    for mode in ("auto", "O"):
        fit = fitted(Task.MULTICLASS, head, None, (x, y), mode=mode, scale_only=True)
        assert fit.mode == "T"
        torch.testing.assert_close(fit.stages[-1].head.weight, head.weight / fit.temperature)


@pytest.mark.parametrize("task", ROW_TASKS)
@pytest.mark.parametrize("rows", [1, 2, 11])
def test_a_handful_of_rows_gives_a_finite_head(task, rows):
    head, x, y = simulate(task, rows)
    for train, options in ((None, {}), ((x, y), {}), (None, {"mode": "A"}), (None, {"l2": 0.0})):
        fit = fitted(task, head, train, (x, y), **options)
        assert all(stage.head.logits(x).isfinite().all() for stage in fit.stages)
        assert 0 < fit.temperature < float("inf")


@pytest.mark.parametrize(
    ("task", "message"), [(Task.BINARY, 'class "class 1"'), (Task.MULTILABEL, 'one value for label "class 0"')]
)
def test_a_label_that_is_never_on_is_named_and_not_learnt(task, message):
    head, x, y = simulate(task, 400)
    y[:, 0] = 0
    fit = fitted(task, head, None, (x, y), mode="O")
    assert any(message in each.text for each in fit.messages)
    result = fit.stages[-1].head if fit.stages else head
    assert torch.equal(result.logits(x)[:, 0] > 0, head.logits(x)[:, 0] > 0)
