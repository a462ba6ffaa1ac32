# One table of held-out rows and a one-logit model. With no training split, the spec states what training used.
#   ictool calibrate files/sold.pt --data one_table.yaml
test: files/houses-test.csv
classes: [no, yes]  # negative, positive
table:
  target: sold
  features: [rooms, age, region]
  categories: {region: [north, south]}
  encoding: ordinal
  missing: {age: 30}
  standardize: {mean: [4, 30], std: [2, 17]}  # rooms and age
