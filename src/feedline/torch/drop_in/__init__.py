"""The drop-in for PyTorch's DataLoader."""
