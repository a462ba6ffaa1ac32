version: 1
test: images
images: {resize: 6, crop: 4, mean: [0.5, 0.5, 0.5], std: [0.2, 0.2, 0.2]}
