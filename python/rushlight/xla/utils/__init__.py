"""Tools that come with PyTorch/XLA."""
