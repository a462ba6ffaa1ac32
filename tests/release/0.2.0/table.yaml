version: 1
test: table.csv
task: multiclass
classes: [low, medium, high]
table:
  target: level
  features: [age, spend, region]
  categories: {region: [north, south]}
  encoding: onehot
  unknown: zeros
  missing: {age: 0}
  standardize: {mean: [0, 0], std: [1, 1]}
  separator: ","
  decimal: "."
  file_encoding: utf-8
  header: true
