version: 1
train: arrays.npz
