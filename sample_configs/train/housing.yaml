# The first paper's network for California housing. `python -m reproduce` writes the tables that the spec names.
version: 1
arch: housing
data: data/housing.yaml
epochs: 100
patience: 10
batch_size: 64
learning_rate: 0.001
