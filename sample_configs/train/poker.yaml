# The first paper's network for poker hands, and the demo's.
version: 1
arch: poker
data: poker
validation: 0.05
epochs: 15
batch_size: 512
learning_rate: 0.01
schedule: one-cycle
