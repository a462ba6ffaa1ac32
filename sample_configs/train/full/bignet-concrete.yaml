# The second paper's BigNet with Concrete Dropout, with its optimiser. Tested for a few steps, not run in full.
version: 1
arch: bignet
arch_args: {concrete: true}
data: cifar100
epochs: 250
patience: 25
batch_size: 128
optimizer: sgd
learning_rate: 0.01
