"""TFRecord files made and read by the protobuf and crc32c libraries, as a reference."""

import struct

import crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Field = descriptor_pb2.FieldDescriptorProto


def _messages(packed):
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def message(name, *fields, within=file.message_type, label=Field.LABEL_OPTIONAL):
        made = within.add(name=name)
        for number, (field, kind) in enumerate(fields, 1):
            typed = {"type": Field.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            made.field.add(name=field, number=number, label=label, **typed)
        return made

    message("BytesList", ("value", Field.TYPE_BYTES), label=Field.LABEL_REPEATED)
    for name, kind in ("FloatList", Field.TYPE_FLOAT), ("Int64List", Field.TYPE_INT64):
        message(name, ("value", kind), label=Field.LABEL_REPEATED).field[0].options.packed = packed
    feature = message("Feature", ("bytes_list", "BytesList"), ("float_list", "FloatList"), ("int64_list", "Int64List"))
    feature.oneof_decl.add(name="kind")
    for field in feature.field:
        field.oneof_index = 0
    message("FeatureList", ("feature", "Feature"), label=Field.LABEL_REPEATED)
    for name, value in ("Features", "Feature"), ("FeatureLists", "FeatureList"):
        holder = message(name, ("named", "NamedEntry"), label=Field.LABEL_REPEATED)
        entry = message("NamedEntry", ("key", Field.TYPE_STRING), ("value", value), within=holder.nested_type)
        entry.options.map_entry = True
    message("SequenceExample", ("context", "Features"), ("feature_lists", "FeatureLists"))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SequenceExample"))


# An Example is, on the wire, a SequenceExample with no lists.
Message, UnpackedMessage = _messages(True), _messages(False)


def example(features, lists=None, message=Message):
    """Each feature is a list of bytes or an array; None has no kind."""

    def fill(feature, values):
        feature.SetInParent()
        if values is not None:
            kind = np.asarray(values).dtype.kind if len(values) or isinstance(values, np.ndarray) else "S"
            held = getattr(feature, {"S": "bytes_list", "f": "float_list", "i": "int64_list"}[kind])
            held.SetInParent()
            held.value.extend(values)

    made = message()
    for name, values in features.items():
        fill(made.context.named[name], values)
    for name, steps in (lists or {}).items():
        made.feature_lists.named[name].SetInParent()
        for values in steps:
            fill(made.feature_lists.named[name].feature.add(), values)
    return made.SerializeToString()


def values_of(payload):
    """The features as lists, and the feature lists as lists of lists."""

    def values(feature):
        return list(getattr(feature, kind).value) if (kind := feature.WhichOneof("kind")) else []

    read = Message.FromString(payload)
    lists = {name: [values(step) for step in steps.feature] for name, steps in read.feature_lists.named.items()}
    return {name: values(feature) for name, feature in read.context.named.items()} | lists


def masked(data):
    crc = crc32c.crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload, length=None):
    header = struct.pack("<Q", len(payload) if length is None else length)
    return header + masked(header) + payload + masked(payload)


def frames(payloads):
    return b"".join(map(frame, payloads))


def unframed(data):
    payloads = []
    while data:
        size = int.from_bytes(data[:8], "little")
        payloads.append(data[12 : 12 + size])
        assert data[: size + 16] == frame(payloads[-1])
        data = data[size + 16 :]
    return payloads


def random_values(rng, kind, count):
    if kind == "int64":
        return rng.integers(-(2**63), 2**63, count) >> rng.integers(0, 64, count)
    if kind == "float32":
        return (rng.standard_normal(count) * 10.0 ** rng.integers(-30, 30, count)).astype(np.float32)
    return [rng.bytes(int(rng.choice([0, 1, 7, 130]))) for _ in range(count)]


def random_features(rng):
    """Of each kind: one value, six, and any number; in any order."""
    features = {
        f"{kind}/{form}": random_values(rng, kind, count)
        for kind in ("int64", "float32", "bytes")
        for form, count in (("one", 1), ("six", 6), ("any", int(rng.choice([0, 1, 3, 40]))))
    }
    return {name: features[name] for name in rng.permutation(list(features)).tolist()}


def listed(value):
    """A cell as plain lists, at any depth."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [listed(item) for item in value] if isinstance(value, list) else value
