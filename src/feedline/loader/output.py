"""Handing batches over as the arrays of a framework, on its device."""

import ctypes
import importlib
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from feedline import arguments
from feedline.columns.memory import Array
from feedline.columns.numbers import misfits
from feedline.errors import DataError, quoted
from feedline.loader.containers import Convert, Walk
from feedline.loader.task import BatchBuilder
from feedline.plan.batching import Batching

SERIAL_ITEMS = 32768  # torch copies fewer items than this on the calling thread alone


def pinned(torch: Any, tensor: Any) -> Any:
    """As `tensor.pin_memory()`, but the calling thread alone makes the copy.

    torch would start a thread for each core under each of ours. Its own loader prevents that with
    `set_num_threads(1)`, which also changes the count for every thread that the program starts later.
    """
    plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and tensor.is_cpu
    special = tensor.is_nested or tensor.is_quantized or tensor.requires_grad or tensor.is_conj() or tensor.is_neg()
    if not plain or special or tensor.numel() < SERIAL_ITEMS or not tensor.is_contiguous() or tensor.is_pinned():
        return tensor.pin_memory()
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
    ctypes.memmove(copy.data_ptr(), tensor.data_ptr(), tensor.nbytes)  # this releases the GIL
    return copy


class PendingCopy(NamedTuple):
    """A batch on its way to the GPU. Its `tensors` have arrived once `event` has happened.

    `unmoved` says that it holds objects which move themselves, and are left for the training loop's stream.
    """

    batch: Any
    tensors: list[Any]
    event: Any
    unmoved: bool


@cache
def _copy_stream(stream_type: Any, device: Any) -> Any:
    """One for all loaders and passes: torch reuses freed GPU memory only on the stream that allocated it."""
    return stream_type(device)


class CudaCopier:
    """Copies batches to a GPU from pinned memory, on a stream of its own, so that copies overlap the model's work."""

    def __init__(self, torch: Any, device: Any) -> None:
        self._torch, self._cuda = torch, torch.cuda
        # The index is looked up here, since each thread has its own current device.
        self._device = device if device.index is not None else torch.device("cuda", self._cuda.current_device())
        self._stream = _copy_stream(self._cuda.Stream, self._device)
        self._to_tensor, self._to_device = _to_torch(torch, None).leaf, _to_torch(torch, self._device)

    def send(self, batch: Any) -> PendingCopy:
        """Start the copy, on any thread. torch's allocator reuses pinned memory only once the copy from it is done."""
        tensors, unmoved = [], []

        def leaf(value: Any) -> Any:
            if isinstance(value := self._to_tensor(value), self._torch.Tensor):
                value = (pinned(self._torch, value) if value.is_cpu else value).to(self._device, non_blocking=True)
                tensors.append(value)
            return value

        def whole(value: Any) -> Any:
            unmoved.append(value)
            return value

        with self._cuda.device(self._device), self._cuda.stream(self._stream):
            batch = Walk(leaf, self._torch.Tensor, whole).converted(batch)
            return PendingCopy(batch, tensors, self._stream.record_event(), bool(unmoved))

    def receive(self, sent: PendingCopy) -> Any:
        """Make the training loop's CUDA stream wait for the copy. The CPU does not wait."""
        stream = self._cuda.current_stream(self._device)
        stream.wait_event(sent.event)
        for tensor in sent.tensors:
            tensor.record_stream(stream)  # or the next copy could take its memory while kernels still read it
        return self._to_device.converted(sent.batch) if sent.unmoved else sent.batch


class OutputStages(NamedTuple):
    """A batch goes through `ahead` as soon as it is made, on any thread, and through `convert` as it is handed out."""

    convert: Convert | None = None
    ahead: Convert | None = None


def staged(output: str, device: Any, world: int = 1) -> OutputStages:
    """As `converter`, but a copy to a GPU begins ahead. Call it for each pass, when a rank has chosen its GPU."""
    convert = converter(output, device, world)
    if output != "torch" or device is None:
        return OutputStages(convert)
    torch = importlib.import_module("torch")
    if (target := torch.device(device)).type != "cuda":
        return OutputStages(convert)
    copier = CudaCopier(torch, target)
    return OutputStages(copier.receive, copier.send)


def converter(output: str, device: Any, world: int = 1) -> Convert | None:
    """The function that turns a batch of NumPy arrays, on one of `world` ranks, into the output; None for NumPy."""
    if arguments.one_of("output", output, "numpy", "torch", "jax") == "numpy":
        if device is not None:
            raise ValueError('NumPy arrays have no device. With device, give output="torch" or output="jax"')
        return None
    try:
        framework = importlib.import_module(output)
    except ImportError as error:
        error.add_note(f'output="{output}" needs {output}, which the "{output}" extra of feedline installs.')
        raise
    return (_to_torch(framework, device) if output == "torch" else _to_jax(framework, device, world)).converted


def is_global(device: Any, world: int) -> bool:
    """Whether the ranks' batches are the parts of one JAX array."""
    return world > 1 and not getattr(device, "is_fully_addressable", True)


def require_one_shape(how: Batching, builder: BatchBuilder, divides: bool) -> None:
    """Refuse batches whose shapes could differ between ranks. JAX does not check that, and would crash or hang.

    `divides` says that the rows of this pass are known to be a multiple of the ranks.
    """
    pads = builder.padding.values() if isinstance(builder.padding, Mapping) else filter(None, [builder.padding])
    if how.max_tokens is not None:
        advice = "Give batch_size in place of max_tokens."
    elif any(pad.length is None for pad in pads):
        advice = "Pad to a fixed length, with fl.Pad(length=...)."
    elif builder.skip and builder.fill_last is None:
        advice = 'With on_error="skip", give fill_last, which refills a batch that has lost rows.'
    elif how.tail == "even" and how.grouped:
        advice = "With group_by, give drop_last=True or fill_last."
    elif how.tail == "even" and how.steps is None and not divides:
        advice = "Give drop_last=True, fill_last or steps."
    else:
        return
    raise ValueError(f"a Sharding over several processes needs batches of one shape on all of them. {advice}")


def _to_torch(torch: Any, device: Any) -> Walk:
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

    def whole(value: Any) -> Any:
        moved = value.to(target)
        return value if moved is None else moved  # some move themselves in place

    return Walk(leaf) if target is None else Walk(leaf, tensor_type, whole)


def _to_jax(jax: Any, device: Any, world: int) -> Walk:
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
        return _global_array(jax, device, value, world) if joined else jax.device_put(value, device)

    joined = is_global(device, world)
    return Walk(leaf, None if device is None else jax.Array, ragged=_refuse_ragged if joined else None)


def _global_array(jax: Any, sharding: Any, part: Any, world: int) -> Any:
    """The array that all ranks' parts make up. `device_put` would take this rank's part for the whole."""
    array = jax.make_array_from_process_local_data(sharding, np.asarray(part))
    if not part.shape or array.shape != (world * len(part), *part.shape[1:]):
        raise ValueError(
            f"the rows are shared out among {world} ranks, but the Sharding makes an array of shape {array.shape} "
            f"from their parts of shape {part.shape}. Split its first axis, and no other, over those processes; or "
            "give shard=False, so that every process makes the whole batch."
        )
    return array


def _refuse_ragged(column: Any) -> Any:
    raise DataError(
        "a ragged column cannot be part of a Sharding over several processes. Pad it to a fixed length, with "
        "fl.Pad(length=...)."
    )


def _check_narrowing(values: Array, dtype: np.dtype[Any]) -> None:
    if dtype.kind in "iu" and (bad := misfits(values, dtype, rounding=False)) is not None:
        raise DataError(
            f"the value {values[bad][0]} does not fit {dtype}, to which JAX narrows integers. Allow 64 bits with "
            'jax.config.update("jax_enable_x64", True), or leave the column out with keep.'
        )


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
