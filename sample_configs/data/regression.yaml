# A table with a text column and empty cells. The medians, means and categories come from the training split.
#   ictool calibrate files/price.pt --data regression.yaml
train: files/houses-train.csv
test: files/houses-test.csv
table:
  target: price
  features: [rooms, age, region]  # region becomes two inputs: north, south
  missing: median
  standardize: true
  target_scale: {mean: 0, std: 100000}  # the model predicts hundreds of thousands
