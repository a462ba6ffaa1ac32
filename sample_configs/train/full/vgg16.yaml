# The first paper's VGG-16 with a new head; needs timm. Tested for a few steps from random weights, not run in full.
version: 1
arch: timm:vgg16
arch_args: {num_classes: 10, drop_rate: 0.5}
pretrained: hf:timm/vgg16.tv_in1k
data: ../data/cifar10-224.yaml
epochs: 30
patience: 3
batch_size: 64
optimizer: sgd
learning_rate: 0.001
