"""What people write to score a CIFAR-10 checkpoint: `usual_script.py CHECKPOINT FOLDER...`."""

import sys

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from ic_tool.networks.cifar_resnet import CifarResNet

model = CifarResNet(20)
weights = torch.load(sys.argv[1], map_location="cpu")["state_dict"]
model.load_state_dict({name.removeprefix("module."): tensor for name, tensor in weights.items()})
model.eval()
steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
for folder in sys.argv[2:]:
    images = datasets.ImageFolder(folder, steps)
    right = 0
    with torch.no_grad():
        for batch, labels in DataLoader(images, batch_size=128):
            right += int((model(batch).argmax(1) == labels).sum())
    print(folder, right / len(images))
