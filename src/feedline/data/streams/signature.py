"""The signature of a stream, which names what is kept of its rows on a disk."""

from feedline.data.dataset import Dataset
from feedline.data.datasets.cache import needs_key
from feedline.data.identity import digest
from feedline.data.stream import Stream
from feedline.data.streams.derived import Filtered, Transformed
from feedline.data.streams.flat_mapped import FlatMappedStream
from feedline.data.streams.packed import PackedStream
from feedline.data.transforms.expansion import FlatMap


def signature_of(source: Dataset | Stream) -> tuple[str, bool]:
    """Also whether a user's code makes the rows, whose changes no signature shows."""
    parts: list[str] = [str(source._identity())]  # it has the chain's shape, and the settings of joins
    user_code = False
    for node in source._walk(lambda node: isinstance(node, Stream)):
        if isinstance(node, Dataset):
            parts.append(node._signature())
            user_code |= needs_key(node)
        elif isinstance(node, Transformed):
            parts.append(node._transform._signature())
            user_code |= node._transform._effects.user_code
        elif isinstance(node, PackedStream | FlatMappedStream):
            parts.append(node._how._signature())
            user_code |= isinstance(node._how, FlatMap)
        elif not node._inputs:
            parts.append(node._signature())
            user_code |= node._traits.user_code
        else:
            user_code |= isinstance(node, Filtered)
    return digest(*parts), user_code
