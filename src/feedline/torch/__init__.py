"""For programs that were written for PyTorch's loader, for LiBai, or for Hugging Face's Trainer."""

from feedline.torch.drop_in.data_loader import DataLoader
from feedline.torch.libai.batch import get_batch
from feedline.torch.libai.builders import (
    build_image_test_loader,
    build_image_train_loader,
    build_nlp_test_loader,
    build_nlp_train_loader,
    build_nlp_train_val_test_loader,
)
from feedline.torch.libai.dist_tensor import DistTensorData
from feedline.torch.libai.instance import Instance
from feedline.torch.trainer import HuggingFaceTrainerMixin

__all__ = [
    "DataLoader",
    "DistTensorData",
    "HuggingFaceTrainerMixin",
    "Instance",
    "build_image_test_loader",
    "build_image_train_loader",
    "build_nlp_test_loader",
    "build_nlp_train_loader",
    "build_nlp_train_val_test_loader",
    "get_batch",
]
