# The second paper's SmallNet, with its optimiser. Tested for a few steps, not run in full.
version: 1
arch: smallnet
data: cifar100
epochs: 100
patience: 10
batch_size: 32
optimizer: rmsprop
learning_rate: 0.0002
