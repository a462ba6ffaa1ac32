# Stand-in for full/resnet18.yaml: one epoch, on the images at their own size of 32 × 32.
version: 1
arch: resnet18
arch_args: {num_classes: 10}
pretrained: hf:timm/resnet18.a1_in1k
data: cifar10
epochs: 1
batch_size: 128
learning_rate: 0.002
schedule: one-cycle
