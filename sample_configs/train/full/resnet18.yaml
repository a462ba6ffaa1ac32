# The first paper's ResNet-18 with a new head. Tested for a few steps, not run in full.
version: 1
arch: resnet18
arch_args: {num_classes: 10}
pretrained: hf:timm/resnet18.a1_in1k
data: ../data/cifar10-224.yaml
epochs: 30
patience: 3
batch_size: 64
learning_rate: 0.0002
