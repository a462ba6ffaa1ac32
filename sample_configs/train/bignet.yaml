# Stand-in for full/bignet.yaml: a quarter of the width, a quarter of the convolutions' dropout, and ten epochs of Adam.
version: 1
arch: bignet
arch_args: {width: 16, dropout_scale: 0.25}
data: cifar100
epochs: 10
batch_size: 64
learning_rate: 0.002
schedule: one-cycle
