"""Copying batches to a GPU ahead of the loop, while the model computes."""

from collections.abc import Callable
from typing import Any, NamedTuple

Walk = Callable[[Any, Callable[[Any], Any]], Any]  # applies a function to each array of a batch


class Sent(NamedTuple):
    """A batch whose `tensors` are whole once `event` has happened."""

    batch: Any
    tensors: list[Any]
    event: Any


class Upload:
    """A copy overlaps the model's kernels only if it is from pinned memory, and on a stream of its own."""

    def __init__(self, torch: Any, device: Any, walk: Walk) -> None:
        self._torch, self._cuda, self._walk = torch, torch.cuda, walk
        # Settled here, since each thread has its own current device.
        self._device = device if device.index is not None else torch.device("cuda", self._cuda.current_device())
        self._stream = self._cuda.Stream(self._device)

    def send(self, batch: Any) -> Sent:
        """On any thread. torch's allocator reuses pinned memory only once the copy from it is done."""
        tensors = []

        def leaf(value: Any) -> Any:
            if isinstance(value, self._torch.Tensor):
                value = (value.pin_memory() if value.is_cpu else value).to(self._device, non_blocking=True)
                tensors.append(value)
            return value

        with self._cuda.device(self._device), self._cuda.stream(self._stream):
            return Sent(self._walk(batch, leaf), tensors, self._stream.record_event())

    def receive(self, sent: Sent) -> Any:
        """In the loop's thread. The GPU waits for the copy, and the CPU does not."""
        stream = self._cuda.current_stream(self._device)
        stream.wait_event(sent.event)
        for tensor in sent.tensors:
            tensor.record_stream(stream)  # or the next copy could take its memory while kernels still read it
        return sent.batch
