"""What the models of torchvision, timm and transformers need."""
