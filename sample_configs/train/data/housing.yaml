# `python -m reproduce` divides housing.csv into these two tables.
version: 1
train: ../../../runs/data/housing-train.csv
test: ../../../runs/data/housing-test.csv
task: regression
table:
  target: median_house_value
  features: [longitude, latitude, housing_median_age, total_rooms, total_bedrooms, population, households, median_income]
  standardize: true
  missing: median
  target_scale: {mean: 0, std: 100000}
