# Stand-in for full/bignet.yaml: an eighth of the width, a quarter of the convolutions' dropout, and two epochs of Adam.
version: 1
arch: bignet
arch_args: {width: 8, dropout_scale: 0.25}
data: cifar100
epochs: 2
batch_size: 64
learning_rate: 0.004
schedule: one-cycle
