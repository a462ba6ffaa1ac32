# Stand-in for full/bignet-concrete.yaml that overfits on a CPU: a quarter of the width, and 8,000 images of CIFAR-10.
version: 1
arch: bignet
arch_args: {num_classes: 10, width: 16, concrete: true}
data: cifar10
limit: 8000
epochs: 30
keep: last
batch_size: 64
learning_rate: 0.004
schedule: one-cycle
