# A named set. Any split, and any other key, may be added or replaced below.
#   ictool calibrate ../../demo/poker.pt --data named.yaml --limit 5000 -o files/poker.calibrated.pt
dataset: poker
