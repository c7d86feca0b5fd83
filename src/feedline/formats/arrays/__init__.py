"""Arrays in files: NumPy's and MNIST's."""
