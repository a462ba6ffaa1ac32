# Files that hold the inputs as x and the labels as y.
#   ictool calibrate files/three_outputs.pt --data arrays.yaml
train: files/train.npz
validation: files/validation.pt
test: files/test.safetensors
