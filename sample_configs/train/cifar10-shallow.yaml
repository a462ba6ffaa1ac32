# Stand-in for full/cifar10-shallow.yaml: ten epochs.
version: 1
arch: cifar10-shallow
data: cifar10
epochs: 10
batch_size: 64
learning_rate: 0.004
schedule: one-cycle
