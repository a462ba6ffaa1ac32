# CIFAR-10 at the size on which ImageNet backbones were trained.
version: 1
dataset: cifar10
images: {resize: 224}
