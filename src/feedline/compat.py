"""Opening the pickles of earlier releases, which name classes, functions and attributes as they were called then.

To move or rename something that a pickle can hold, add a line here. Paths leave out the leading "feedline.".
"""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# A module that has been moved, or merged into another: where its contents are today.
MODULES = {
    "columns.spans": "columns.ragged",
    "columns.uneven": "columns.column",
    "data.adapters": "data.datasets.adapters",
    "data.cache": "data.datasets.cache",
    "data.concat": "data.datasets.concat",
    "data.mapped": "data.datasets.mapped",
    "data.mixed": "data.datasets.concat",
    "data.packed": "data.datasets.packed",
    "data.packing": "data.transforms.packing",
    "data.stored": "data.datasets.stored",
    "data.streams.chained": "data.streams.mixed",
    "data.streams.filtered": "data.streams.derived",
    "data.streams.generated": "data.streams.sources",
    "data.streams.limited": "data.streams.derived",
    "data.streams.repeated": "data.streams.derived",
    "data.streams.transformed": "data.streams.derived",
    "data.streams.walked": "data.streams.sources",
    "data.table": "data.datasets.table",
    "data.transforms.cast": "data.transforms.values",
    "data.transforms.fill_missing": "data.transforms.values",
    "data.transforms.stack": "data.transforms.values",
    "data.view": "data.datasets.view",
    "formats.cells.schema": "formats.cells",
    "formats.folders.listing": "formats.folders.dataset",
    "formats.origins": "formats.decoded",
    "formats.records.index": "formats.records.undecoded",
    "formats.tfrecord.parser": "formats.tfrecord.format",
    "formats.tokens.file": "formats.tokens",
    "formats.tokens.format": "formats.tokens",
    "image.crops": "image.steps.geometry",
    "image.normalize": "image.steps.colour",
    "image.raw": "image.decode",
    "image.resizes": "image.steps.geometry",
    "loader.position": "loader.state",
    "loader.skipped": "data.blaming",
    "text.bucket_iterator": "text.iterator",
    "text.candidates": "text.counting",
    "text.frequencies": "text.counting",
    "text.lexicon": "text.tokens",
    "text.numbering": "text.columns",
    "torch.libai.loaders": "torch.libai.builders",
}

# A class or function that has been renamed, or has moved on its own: where it is today.
NAMES = {
    "data.concat.Pieces": "data.datasets.concat.ChunkedTable",
    "data.source.Traits": "data.traits.Traits",
    "data.streams.chained.Chained": "data.streams.mixed.ConcatStream",
    "data.streams.generated.Generated": "data.streams.sources.GeneratorStream",
    "data.streams.walked.Walked": "data.streams.sources.DatasetStream",
    "formats.columnar.format._place": "formats.columnar.format._origins",
    "formats.folders.dataset.Files": "formats.folders.dataset.FolderDataset",
    "formats.origins.Origins": "formats.decoded.FileOffsets",
    "formats.records.undecoded.Decoder": "formats.records.undecoded.RecordDecoder",
    "loader.lengths.Windowed": "loader.lengths.WindowedLengths",
    "loader.skipped.Skipped": "data.blaming.SkippedRecords",
    "loader.task.Recipe": "loader.task.BatchBuilder",
    "plan.packing.Cut": "plan.packing.SplitIndex",
    "plan.packing.Whole": "plan.packing.BestFitIndex",
    "storage.remote.file.Copy": "storage.remote.file.LocalCopy",
    "text.dataset.concat": "text.concatenation.concat",
    "text.field.Hooks": "text.hooks.Hooks",
    "text.field.LabelField": "text.labels.LabelField",
    "text.field.MultilabelField": "text.labels.MultilabelField",
    "text.field.MultioutputField": "text.multioutput.MultioutputField",
    "text.field.SpacyWords": "text.tokenizers.SpacyWords",
    "text.field._encoded_tokens": "text.tokenizers._encoded_tokens",
    "text.frequencies.Cut": "text.counting.VocabLimits",
    "text.numbering.Table": "text.columns.IdTable",
    "text.tokens.Tokens": "text.tokens.TokenRows",
}

# For a class, by today's name: today's names of its renamed attributes, or None for those that it no longer has.
# A new attribute needs no line, but a default on the class, which serves for the objects that were pickled without it.
ATTRIBUTES: dict[str, dict[str, str | None]] = {
    "formats.csv.parser.CsvParser": {"spare": "trailing", "wary": "quotes_unknown"},
    "columns.block.Rows": {"origin": "made_from"},
    "data.datasets.cache.Cached": {"_origin": "_source_identity"},
    "formats.decoded.Decoded": {"_place": "_origins_of"},
    "formats.records.undecoded.Positions": {"origins": "offsets"},
    "loader.data_loader.DataLoader": {"_origin": "_first_position", "_recipe": "_builder"},
}


def restore(instance: Any, attributes: Mapping[str, Any]) -> None:
    """Give an unpickled object its attributes, under today's names. Any class can use it as `__setstate__`."""
    renamed: dict[str, str | None] = {}
    for kind in type(instance).__mro__:
        renamed |= ATTRIBUTES.get(f"{kind.__module__}.{kind.__qualname__}".removeprefix("feedline."), {})
    for old, value in attributes.items():
        if (name := renamed.get(old, old)) is not None:
            vars(instance)[name] = value


def _find_today(module: str, name: str) -> Any:
    """The `__getattr__` of an old module."""
    module = module.removeprefix("feedline.")
    path = NAMES.get(f"{module}.{name}") or (f"{MODULES[module]}.{name}" if module in MODULES else None)
    if path is None or name.startswith("__"):
        raise AttributeError(f"module 'feedline.{module}' has no attribute {name!r}")
    home, _, name = path.rpartition(".")
    return getattr(import_module(f"feedline.{home}"), name)


class _OldModules:
    """An import hook, since `pickle.loads` finds a class by importing its module and has no other way in.

    A module that is gone is imported as an empty one. That, or a module that lost a name, gets `_find_today`.
    """

    def __init__(self) -> None:
        paths = [f"feedline.{path}" for path in (*MODULES, *(name.rpartition(".")[0] for name in NAMES))]
        self._old = set(paths)
        self._packages = {path.rpartition(".")[0] for path in paths}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._old and name not in self._packages:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if not isinstance(finder, _OldModules))
        real = next((spec for spec in others if spec is not None and spec.loader is not None), None)
        if name not in self._old and real is not None and real.submodule_search_locations is not None:
            return real  # a package that is still one
        spec = real or ModuleSpec(name, None)
        spec.loader_state, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        name, spec = module.__name__, module.__spec__
        module.__getattr__ = partial(_find_today, name)
        if name in self._packages and spec.submodule_search_locations is None:
            # It was a package. Its modules are registered now, since nothing can be imported from inside a file.
            for old in self._old:
                if old.rpartition(".")[0] == name:
                    sys.modules[old] = ModuleType(old)
                    vars(sys.modules[old])["__getattr__"] = partial(_find_today, old)
        if spec.loader_state is not None:
            module.__loader__ = spec.loader = spec.loader_state
            spec.loader.exec_module(module)


sys.meta_path.insert(0, _OldModules())
