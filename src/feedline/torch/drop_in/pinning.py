"""What `pin_memory=True` does."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory


def pinner(loader: Any) -> Callable[[Any], Any] | None:
    """What pins a batch for the calling thread's device, on any thread; None if there is nothing to pin for."""
    if not loader.pin_memory:
        return None
    backend: Any = next((each for each in (torch.cuda, torch.xpu) if each.is_available()), None)
    if backend is None:
        warnings.warn("pin_memory is set, but no CUDA or XPU device was found, so no memory is pinned.", stacklevel=3)
        return None
    device = backend.current_device()

    def pin(batch: Any) -> Any:
        with backend.device(device):  # a new thread's is the first, on which every rank would then take memory
            return pin_memory(batch)  # type: ignore[no-untyped-call]

    return pin
