import torch


def MNIST(root, train=True, download=False, transform=None):
    """Ten fixed patterns under noise, which a network learns in a few steps."""
    generator = torch.Generator().manual_seed(0)
    patterns = torch.randn(10, 1, 7, 7, generator=generator).repeat_interleave(4, 2).repeat_interleave(4, 3)
    labels = torch.arange(320 if train else 100) % 10
    images = patterns[labels] + 0.3 * torch.randn(len(labels), 1, 28, 28, generator=generator)
    return torch.utils.data.TensorDataset(images, labels)
