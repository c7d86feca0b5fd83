"""A task that runs from one shuffle window into the next decodes its records in one call, to the same batches."""

import json
import pickle
import warnings

import pytest

import feedline as fl
from feedline.data.streams import chunks
from feedline.formats.records.undecoded import Undecoded

ROWS = 1500


def written(folder, suffix, bad):
    """After the rows that give the types, some have a gap or another length, and with `bad` some are damaged."""
    path, odd = folder / f"rows.{suffix}", range(1203, ROWS, 37)
    if suffix == "tfrecord":
        fl.write({"n": list(range(ROWS)), "ids": [[n] * (1 + n % 3) for n in range(ROWS)]}, path)
        data = bytearray(path.read_bytes())
        for at in [at for at in range(len(data)) if data.startswith(b"ids", at)][1203::37] if bad else ():
            data[at] ^= 1
        path.write_bytes(data)
        return path
    if suffix == "csv":
        lines = ["n,x", *(f"{n},{'' if n + 1 in odd else n / 4}{',' * (bad and n in odd)}" for n in range(ROWS))]
    else:
        rows = [{"n": n, "ids": [n] * (2 + (n + 1 in odd))} for n in range(ROWS)]
        lines = [json.dumps(row)[: -1 if bad and row["n"] in odd else None] for row in rows]
    path.write_text("\n".join(lines) + "\n")
    return path


def outcome(path, **options):
    loader, found = fl.DataLoader(fl.stream(path), 7, shuffle=True, shuffle_buffer=25, **options), []
    with warnings.catch_warnings(action="ignore"):
        try:
            for batch in loader:
                columns = [(name, type(own), repr(own.tolist())) for name, own in batch.items()]
                found.append((columns, pickle.dumps(loader.state_dict())))
        except fl.DataError as error:
            found.append(str(error))
    return found, list(map(str, loader.skipped))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "tfrecord"])
@pytest.mark.parametrize(
    ("bad", "options"), [(False, {}), (False, {"shard": (1, 3)}), (True, {}), (True, {"on_error": "skip"})]
)
def test_batches_states_and_errors_are_those_of_windows_decoded_apart(suffix, bad, options, tmp_path, monkeypatch):
    path, calls, together = written(tmp_path, suffix, bad), [], Undecoded._with
    monkeypatch.setattr(Undecoded, "_with", lambda *arguments: calls.append(1) or together(*arguments))
    found, skipped = outcome(path, **options)
    assert calls
    assert bad == bool(skipped or isinstance(found[-1], str))
    monkeypatch.setattr(chunks, "RawRecords", type("Nothing", (), {}))
    assert (found, skipped) == outcome(path, **options)
