"""Datasets that are made by code. Each callable takes no arguments."""

import torch
from torch.utils.data import DataLoader, TensorDataset


def _rows(seed):
    generator = torch.Generator().manual_seed(seed)
    inputs = 1.5 * torch.randn(300, 3, generator=generator)
    return TensorDataset(inputs, torch.multinomial(inputs.softmax(1), 1, generator=generator)[:, 0])


def training_rows():
    return DataLoader(_rows(seed=0), batch_size=32, shuffle=True)


def test_rows():
    return _rows(seed=1)
