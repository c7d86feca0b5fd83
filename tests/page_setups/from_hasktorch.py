import numpy as np
import torch

torch.manual_seed(0)
xs = np.linspace(0, 2, 201)
np.savetxt("line.csv", np.column_stack([xs, 3 * xs + 1]), fmt="%.2f", delimiter=",")
