# One target column for each output. The features are all the other columns.
#   ictool calibrate files/three_outputs.pt --data multi_output.yaml
test: files/sizes.parquet
table: {target: [length, width, height]}
