# One folder of images for each class.
#   ictool calibrate files/colours.pt --data class_folders.yaml
train: files/images/train
test: files/images/test
classes: [red, green, blue]  # the model's order; without this line, the sorted one
images: {resize: 10, crop: 8, mean: [0.5, 0.5, 0.5], std: [0.25, 0.25, 0.25]}
