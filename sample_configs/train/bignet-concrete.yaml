# Stand-in for full/bignet-concrete.yaml: an eighth of the width, and two epochs of Adam.
version: 1
arch: bignet
arch_args: {width: 8, concrete: true}
data: cifar100
epochs: 2
batch_size: 64
learning_rate: 0.004
schedule: one-cycle
