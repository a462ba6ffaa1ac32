# Stand-in: `python -m reproduce` simulates these voyages. One-hot, they give the network's 436 inputs.
version: 1
train: ../../../runs/data/shipment-train.csv
test: ../../../runs/data/shipment-test.csv
task: regression
table:
  target: days
  features: [distance, draught, efficiency, ship_type, origin, destination]
  standardize: true
  target_scale: {mean: 0, std: 10}
