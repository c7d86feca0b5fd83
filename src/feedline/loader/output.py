"""Handing batches over as the arrays of a framework, on its device."""

import copy
import dataclasses
import importlib
from collections.abc import Callable, MutableMapping
from typing import Any, NamedTuple

import numpy as np

from feedline import arguments
from feedline.columns.block import naming
from feedline.columns.memory import Array
from feedline.columns.numbers import misfits
from feedline.columns.ragged import Ragged, unchecked
from feedline.errors import DataError, quoted

Convert = Callable[[Any], Any]


class PendingCopy(NamedTuple):
    """A batch on its way to the GPU. Its `tensors` have arrived once `event` has happened."""

    batch: Any
    tensors: list[Any]
    event: Any


class CudaCopier:
    """Copies batches to a GPU from pinned memory, on a stream of its own, so that copies overlap the model's work."""

    def __init__(self, torch: Any, device: Any) -> None:
        self._torch, self._cuda, self._to_tensor = torch, torch.cuda, _to_torch(torch, None)
        # The index is looked up here, since each thread has its own current device.
        self._device = device if device.index is not None else torch.device("cuda", self._cuda.current_device())
        self._stream = self._cuda.Stream(self._device)

    def send(self, batch: Any) -> PendingCopy:
        """Start the copy, on any thread. torch's allocator reuses pinned memory only once the copy from it is done."""
        tensors = []

        def leaf(value: Any) -> Any:
            if isinstance(value := self._to_tensor(value), self._torch.Tensor):
                value = (value.pin_memory() if value.is_cpu else value).to(self._device, non_blocking=True)
                tensors.append(value)
            return value

        with self._cuda.device(self._device), self._cuda.stream(self._stream):
            return PendingCopy(_walk(batch, leaf), tensors, self._stream.record_event())

    def receive(self, sent: PendingCopy) -> Any:
        """Make the training loop's CUDA stream wait for the copy. The CPU does not wait."""
        stream = self._cuda.current_stream(self._device)
        stream.wait_event(sent.event)
        for tensor in sent.tensors:
            tensor.record_stream(stream)  # or the next copy could take its memory while kernels still read it
        return sent.batch


class OutputStages(NamedTuple):
    """A batch goes through `ahead` as soon as it is made, on any thread, and through `convert` as it is handed out."""

    convert: Convert | None = None
    ahead: Convert | None = None


def staged(output: str, device: Any) -> OutputStages:
    """As `converter`, but a copy to a GPU begins ahead. Call it for each pass, when a rank has chosen its GPU."""
    convert = converter(output, device)
    if output != "torch" or device is None:
        return OutputStages(convert)
    torch = importlib.import_module("torch")
    if (target := torch.device(device)).type != "cuda":
        return OutputStages(convert)
    copier = CudaCopier(torch, target)
    return OutputStages(copier.receive, copier.send)


def converter(output: str, device: Any) -> Convert | None:
    """The function that turns a batch of NumPy arrays into the output; None for NumPy itself."""
    if arguments.one_of("output", output, "numpy", "torch", "jax") == "numpy":
        if device is not None:
            raise ValueError('NumPy arrays have no device. With device, give output="torch" or output="jax"')
        return None
    try:
        framework = importlib.import_module(output)
    except ImportError as error:
        error.add_note(f'output="{output}" needs {output}, which the "{output}" extra of feedline installs.')
        raise
    leaf = (_to_torch if output == "torch" else _to_jax)(framework, device)
    return lambda batch: _walk(batch, leaf)


def _to_torch(torch: Any, device: Any) -> Convert:
    try:
        target = None if device is None else torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"torch knows no device {quoted(device)}: {error}") from None
    if target is not None and target.type == "cuda" and (target.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f'there is no device "{target}": torch sees {count} CUDA devices. For the CPU, give no device')
    from_numpy, tensor_type = torch.from_numpy, torch.Tensor

    def leaf(value: Any) -> Any:
        if _is_numbers(value):
            # A collate_fn may return arrays that torch cannot share.
            value = from_numpy(value if value.flags.carray else value.copy())
        return value if target is None or not isinstance(value, tensor_type) else value.to(target)

    return leaf


def _to_jax(jax: Any, device: Any) -> Convert:
    if isinstance(device, str):
        platform, _, number = device.partition(":")
        try:
            device = jax.local_devices(backend=platform)[int(number or 0)]
        except (RuntimeError, IndexError, ValueError) as error:
            raise ValueError(f"JAX has no device {quoted(device)}: {error}") from None
    elif device is not None and not isinstance(device, jax.Device | jax.sharding.Sharding):
        raise TypeError(f'device must be a jax.Device, a Sharding or a name such as "gpu:0", not {quoted(device)}')

    def leaf(value: Any) -> Any:
        if _is_numbers(value):
            _check_narrowing(value, jax.dtypes.canonicalize_dtype(value.dtype))
        elif not isinstance(value, jax.Array):
            return value
        return jax.device_put(value, device)

    return leaf


def _check_narrowing(values: Array, dtype: np.dtype[Any]) -> None:
    if dtype.kind in "iu" and (bad := misfits(values, dtype, rounding=False)) is not None:
        raise DataError(
            f"the value {values[bad][0]} does not fit {dtype}, to which JAX narrows integers. Allow 64 bits with "
            'jax.config.update("jax_enable_x64", True), or leave the column out with keep.'
        )


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


def _walk(value: Any, leaf: Convert) -> Any:
    if isinstance(value, np.ndarray):
        return leaf(value)
    if isinstance(value, Ragged):
        return unchecked(leaf(value.values), leaf(value.offsets))
    if isinstance(value, MutableMapping):
        converted = {} if type(value) is dict else copy.copy(value)
        name: Any = None
        try:
            for name, item in value.items():
                # Here a list is a column of objects, which stay as they are.
                converted[name] = item if isinstance(item, list) else _walk(item, leaf)
        except DataError:
            with naming(name):
                raise
        return converted
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_walk(item, leaf) for item in value])
    if isinstance(value, list):
        return [_walk(item, leaf) for item in value] if value and hasattr(value[0], "shape") else value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        converted_class = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(converted_class, field.name, _walk(getattr(value, field.name), leaf))
        return converted_class
    return leaf(value)
