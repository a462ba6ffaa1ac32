import numpy as np
import torch
from torch import nn


def tabular():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Dropout(0.1), nn.Linear(6, 3))


def pictures():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 2))


def rows():
    arrays = np.load("arrays.npz")
    return torch.utils.data.TensorDataset(torch.tensor(arrays["x"]), torch.tensor(arrays["y"]))
