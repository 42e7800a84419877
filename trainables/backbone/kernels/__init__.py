"""Tuned ResNet inference. Tests compare it with torchvision's network."""
