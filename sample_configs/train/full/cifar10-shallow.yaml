# The first paper's shallow network, until it stops improving. Tested for a few steps, not run in full.
version: 1
arch: cifar10-shallow
data: cifar10
epochs: 200
patience: 10
batch_size: 64
learning_rate: 0.001
