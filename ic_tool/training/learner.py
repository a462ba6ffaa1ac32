"""One epoch of gradient descent, and one pass over the validation rows."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.core.progress import Advance
from ic_tool.loading.architectures import is_user_code
from ic_tool.models.concrete_dropout import ConcreteDropout
from ic_tool.tasks.table import task_of
from ic_tool.training.config import TrainingConfig
from ic_tool.training.examples import Examples

MOST_ROWS_SCORED = 50_000  # for the training curve
WARM_UP = 0.15  # share of the steps
STEPS_BETWEEN_CHECKS = 256  # looking at a loss makes the CPU wait for the GPU


class NonFiniteLossError(ArithmeticError):
    pass


class Learner:
    def __init__(self, network: nn.Module, config: TrainingConfig, labelling: Labelling, device: torch.device) -> None:
        self.config, self.labelling, self.device = config, labelling, device
        self.network = network.to(device)
        # Channels-last convolutions are faster, but break `view`, which a user's own class may call.
        if not is_user_code(config.arch):
            self.network.to(memory_format=torch.channels_last)
        self.optimizer = _optimizer(config, [each for each in network.parameters() if each.requires_grad])
        self.concrete_layers = [layer for _, layer in network.named_modules() if isinstance(layer, ConcreteDropout)]

    def steps(self, examples: Examples) -> int:
        """In an epoch. Rows that do not fill a batch sit it out: BatchNorm cannot take a batch of one."""
        return max(1, len(examples) // self.config.batch_size)

    def train_epoch(self, examples: Examples, epoch: int, advance: Advance) -> Predictions:
        """Returns what the network said of a sample of the rows as it went. Epochs count from 1."""
        # Seeded by its number alone, an epoch is the same whether or not the run was resumed before it.
        torch.manual_seed(int(np.random.SeedSequence([self.config.seed, epoch]).generate_state(1)[0]))
        self.network.train()
        for name in self.config.freeze:
            self.network.get_submodule(name).eval()

        steps, size, nll = self.steps(examples), self.config.batch_size, task_of(self.labelling).nll
        order = torch.randperm(len(examples))[: steps * size]
        stride = math.ceil(len(order) / MOST_ROWS_SCORED)
        weights = examples.rows.weights
        weights = None if weights is None else (weights / weights.mean())[order].float().view(steps, -1).to(self.device)
        seen, losses = [], torch.zeros(steps, device=self.device)
        for step, (inputs, targets) in enumerate(examples.batches(order, size)):
            outputs = forward(self.network, inputs.to(self.device))
            by_row = nll(outputs, self.labelling.in_model_units(targets))
            loss = (by_row if weights is None else by_row * weights[step]).mean()
            for layer in self.concrete_layers:
                loss = loss + layer.regulariser(len(examples), self.config.lengthscale)
            losses[step] = loss.detach()
            if step % STEPS_BETWEEN_CHECKS == 0 or step == steps - 1:
                _refuse_non_finite(losses, epoch)
            for group in self.optimizer.param_groups:
                group["lr"] = learning_rate(self.config, (epoch - 1 + (step + 0.5) / steps) / self.config.epochs)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            if step % stride == 0:
                seen.append((outputs.detach(), targets))
            advance(1)
        return replace(
            self._predictions(seen), weights=None if weights is None else weights[::stride].flatten().double().cpu()
        )

    @torch.no_grad()
    def predict(self, examples: Examples) -> Predictions:
        self.network.eval()
        batches = examples.batches(torch.arange(len(examples)), self.config.batch_size)
        predictions = self._predictions((forward(self.network, inputs.to(self.device)), y) for inputs, y in batches)
        return replace(predictions, groups=examples.rows.groups, weights=examples.rows.weights)

    def weights(self) -> dict[str, Tensor]:
        state = self.network.state_dict()
        return {
            key: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True) for key, tensor in state.items()
        }

    def _predictions(self, batches: Iterable[tuple[Tensor, Tensor]]) -> Predictions:
        outputs, targets = (torch.cat(parts).cpu() for parts in zip(*batches, strict=True))
        return Predictions(self.labelling.task, self.labelling.in_data_units(outputs.double()), targets)


def forward(network: nn.Module, inputs: Tensor) -> Tensor:
    """(rows, outputs). Of several results, such as auxiliary heads give, the first."""
    result = network(inputs)
    outputs: Tensor = result if isinstance(result, Tensor) else result[0]
    return outputs.reshape(len(inputs), -1)


def _refuse_non_finite(losses: Tensor, epoch: int) -> None:
    if failed := (~losses.isfinite()).nonzero().flatten().tolist():
        raise NonFiniteLossError(f"the loss became {losses[failed[0]].item()} in step {failed[0] + 1} of epoch {epoch}")


def learning_rate(config: TrainingConfig, done: float) -> float:
    """When this share of the run is done."""
    if config.schedule == "constant":
        return config.learning_rate
    return config.learning_rate * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))


def _optimizer(config: TrainingConfig, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    # Decay would pull biases, BatchNorm's scales and learned dropout rates toward arbitrary values.
    groups = [
        {"params": [each for each in parameters if each.ndim > 1], "weight_decay": config.weight_decay},
        {"params": [each for each in parameters if each.ndim <= 1], "weight_decay": 0.0},
    ]
    if config.optimizer == "adam":
        return torch.optim.AdamW(groups, config.learning_rate, fused=True)
    if config.optimizer == "rmsprop":
        return torch.optim.RMSprop(groups, config.learning_rate, alpha=0.9)
    return torch.optim.SGD(groups, config.learning_rate, momentum=config.momentum)
