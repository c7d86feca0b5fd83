"""The data layer of LiBai, on PyTorch."""
