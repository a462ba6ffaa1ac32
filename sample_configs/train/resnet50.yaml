# Stand-in for full/vgg16.yaml: another pretrained backbone, whose last block alone is tuned, for one epoch at 32 × 32.
version: 1
arch: resnet50
arch_args: {num_classes: 10}
pretrained: hf:timm/resnet50.a1_in1k
freeze: [conv1, bn1, layer1, layer2, layer3, layer4.0, layer4.1]
data: cifar10
epochs: 1
batch_size: 128
learning_rate: 0.002
schedule: one-cycle
