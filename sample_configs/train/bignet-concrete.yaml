# Stand-in for full/bignet-concrete.yaml: a quarter of the width, and ten epochs of Adam.
version: 1
arch: bignet
arch_args: {width: 16, concrete: true}
data: cifar100
epochs: 10
batch_size: 64
learning_rate: 0.002
schedule: one-cycle
