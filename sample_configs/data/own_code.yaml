# Callables that return a torch Dataset or DataLoader.
#   ictool calibrate files/three_outputs.pt --data own_code.yaml
train: own_code.py:training_rows
test: own_code.py:test_rows
