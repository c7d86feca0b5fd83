"""Hugging Face's column types, such as ClassLabel, which Parquet and Arrow files describe in their metadata.

A *feature* is the JSON that describes one column there.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.layout import Name
from feedline.data.traits import Traits
from feedline.errors import printable, quoted, warn

_KEY = b"huggingface"
_LISTS = ("List", "LargeList", "Sequence")
_FILES = ("Image", "Audio", "Video", "Pdf", "Nifti")
_ARRAYS = ("Array2D", "Array3D", "Array4D", "Array5D")
_FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_TEXTS = {"string": pa.string(), "binary": pa.binary()}


def unwrapped_type(kind: pa.DataType) -> pa.DataType:
    """Without the extension types that Arrow gives only once `datasets` has been imported."""
    return _without(kind, lambda extension: extension.extension_name.startswith("datasets."))


def unwrapped(array: pa.Array) -> pa.Array:
    kind = unwrapped_type(array.type)
    return array if kind is array.type or kind == array.type else array.view(kind)


def _without(kind: pa.DataType, unwanted: Callable[[Any], bool]) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _without(kind.storage_type, unwanted) if unwanted(kind) else kind
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without(field.type, unwanted)) for field in kind])
    if not arrow.is_list(kind):
        return kind
    item = kind.value_field.with_type(_without(kind.value_type, unwanted))
    return pa.large_list(item) if pa.types.is_large_list(kind) else pa.list_(item, getattr(kind, "list_size", -1))


def features_of(schema: pa.Schema) -> dict[str, Any]:
    """Of the columns whose types say more than Arrow's do. Those that no longer fit their values are left out."""
    try:
        features = dict(json.loads((schema.metadata or {})[_KEY])["info"]["features"])
        special = (field for field in schema if _is_special(features.get(field.name)))
        return {f.name: features[f.name] for f in special if _fitted(unwrapped_type(f.type), features[f.name])}
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def traits_of(features: Sequence[tuple[str, Mapping[str, Any]]]) -> Traits:
    """From each file's name and features. Labels that the files name differently get no names."""
    (first, agreed), *others = features
    agreed = dict(agreed)
    for name, own in others:
        for column in [column for column in agreed if column in own and _names(own[column]) != _names(agreed[column])]:
            theirs, ours = quoted(_names(own[column]), 200), quoted(_names(agreed.pop(column)), 200)
            found = f"{name} numbers the labels of {quoted(column)} as {theirs}, but {first} as {ours}."
            warn(f"{printable(found)} The numbers are read as they are, so read the files apart.")
    classes: dict[Name, list[Any]] = {column: names for column in agreed if (names := _names(agreed[column]))}
    return Traits(classes=classes, features=dict(agreed.items()))


def _type(feature: Any) -> str:
    """Its name, or "dict". A column in a dict may itself be called "_type". Old releases wrote a list as `[item]`."""
    if isinstance(feature, list) and len(feature) == 1:
        return "List"
    if not isinstance(feature, dict):
        return ""
    return name if isinstance(name := feature.get("_type"), str) else "dict"


def _item(feature: Any) -> Any:
    return feature[0] if isinstance(feature, list) else feature.get("feature")


def _is_special(feature: Any) -> bool:
    if _type(feature) in _LISTS:
        return _is_special(_item(feature))
    return any(map(_is_special, feature.values())) if _type(feature) == "dict" else _type(feature) not in ("", "Value")


def _names(feature: Any) -> list[str] | None:
    if _type(feature) in _LISTS:
        return _names(_item(feature))
    return list(feature.get("names") or ()) if _type(feature) == "ClassLabel" else None


def _fitted(kind: pa.DataType, feature: Any) -> pa.Field | None:
    """The field in which `datasets` holds the feature, if values of this type can be such."""
    name = _type(feature)
    if name == "Value":
        plain = _TEXTS.get(feature.get("dtype"))
        return pa.field("item", plain if plain and arrow.plain_type(plain) == kind else kind)
    if name == "ClassLabel":
        return pa.field("item", kind) if pa.types.is_integer(kind) else None
    if name == "Json":
        return pa.field("item", pa.json_()) if isinstance(kind, pa.JsonType) else None
    if name in _FILES:
        return pa.field("item", _FILE) if pa.types.is_struct(kind) and _holds_files(kind) else None
    if name in _ARRAYS:
        return _array_field(kind, feature)
    if name == "Sequence" and _type(_item(feature)) == "dict":  # which is stored as a dict of lists
        return _fitted(kind, {key: [item] for key, item in _item(feature).items()})
    if name in _LISTS:
        if not arrow.is_list(kind) or (item := _fitted(kind.value_type, _item(feature))) is None:
            return None
        length = feature.get("length", -1) if isinstance(feature, dict) else -1
        sized = length if getattr(kind, "list_size", None) == length else -1
        return pa.field("item", pa.large_list(item) if name == "LargeList" else pa.list_(item, sized))
    if name == "dict" and pa.types.is_struct(kind) and set(kind.names) == set(feature):
        fields = [(field.name, _fitted(field.type, feature[field.name])) for field in kind]
        if all(field is not None for _, field in fields):
            return pa.field("item", pa.struct([field.with_name(key) for key, field in fields]))  # type: ignore[union-attr]
    return None


def _holds_files(kind: pa.StructType) -> bool:
    fits = (arrow.plain_type(field.type) in (pa.null(), arrow.plain_type(own.type)) for field, own in zip(kind, _FILE))  # noqa: B905
    return kind.names == _FILE.names and all(fits)


def _array_field(kind: pa.DataType, feature: Any) -> pa.Field | None:
    shape, have, leaf = feature["shape"], arrow.shape_of(kind), arrow.leaf_type(kind)
    if len(have) != len(shape) or not arrow.is_number(leaf) or str(arrow.number_dtype(leaf)) != feature["dtype"]:
        return None
    if any(None not in (own, size) and own != size for own, size in zip(have, shape, strict=True)):
        return None
    for _ in shape:
        leaf = pa.list_(leaf)
    extension = f"datasets.features.features.{feature['_type']}ExtensionType"
    about = {"ARROW:extension:name": extension, "ARROW:extension:metadata": json.dumps([shape, feature["dtype"]])}
    return pa.field("item", leaf, metadata=about)


def described(schema: pa.Schema, traits: Traits) -> pa.Schema:
    """The schema to write. Columns that have features or named classes get the types and metadata of `datasets`."""
    known = {str(name): feature for name, feature in (traits.features or {}).items()}
    for name, labels in traits.classes.items():
        if str(name) in schema.names and str(name) not in known and all(isinstance(label, str) for label in labels):
            known[str(name)] = _class_label(schema.field(str(name)).type, labels)
    features, fields = {}, []
    for field in schema:
        feature = known.get(field.name)
        # After a user's function, later rows may have other shapes than the first.
        unsure = traits.user_code and any(f'"_type": "{name}"' in json.dumps(feature) for name in _ARRAYS)
        if feature is not None and not unsure and (fitted := _fitted(field.type, feature)) is not None:
            features[field.name], field = feature, fitted.with_name(field.name)
        fields.append(field)
    return pa.schema(fields, {_KEY: json.dumps({"info": {"features": features}})}) if features else schema


def _class_label(kind: pa.DataType, labels: list[str]) -> dict[str, Any]:
    """The feature for labels, or lists of them, in the type that they have."""
    if not arrow.is_list(kind):
        return {"names": list(labels), "_type": "ClassLabel"}
    item = _class_label(kind.value_type, labels)
    if pa.types.is_large_list(kind):
        return {"feature": item, "_type": "LargeList"}
    return {"feature": item, "length": getattr(kind, "list_size", -1), "_type": "Sequence"}


def converted(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """To the type that `described` gave its column. Arrow casts no extension type, but can view one as its storage."""
    if array.type == kind:
        return array
    return array.view(_without(array.type, lambda _: True)).cast(_without(kind, lambda _: True)).view(kind)
