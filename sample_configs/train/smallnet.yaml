# Stand-in for full/smallnet.yaml: the same network, but ten epochs of Adam.
version: 1
arch: smallnet
data: cifar100
epochs: 10
batch_size: 64
learning_rate: 0.002
schedule: one-cycle
