import numpy as np
import torch
from torch import nn


def tabular():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Dropout(0.1), nn.Linear(6, 3))


def pictures():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 2))


def fraud():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 1))


def segmenter():
    return nn.Sequential(nn.Conv2d(2, 4, 1), nn.ReLU(), nn.Conv2d(4, 3, 1))


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 3), nn.Linear(4, 3)

    def forward(self, x):
        return {"first": self.first(x), "second": self.second(x)}


def rows():
    arrays = np.load("arrays.npz")
    return torch.utils.data.TensorDataset(torch.tensor(arrays["x"]), torch.tensor(arrays["y"]))
