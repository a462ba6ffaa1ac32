# The first paper's shipment network. Stand-in: the voyages are simulated, because the paper's are not public.
version: 1
arch: shipment
data: data/shipment.yaml
epochs: 100
patience: 10
batch_size: 64
learning_rate: 0.001
