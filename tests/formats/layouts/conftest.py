import warnings
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(autouse=True)
def _here_and_silent(tmp_path, monkeypatch):
    """Tests run in a folder of their own, and fail on any warning that they do not expect."""
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


@pytest.fixture
def put():
    """Writes each file, with a column "n" of the given numbers in the format of its name, or else with the content."""

    def put(files, root="d"):
        for name, content in files.items():
            path = Path(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if not isinstance(content, list):
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            elif ".parquet" in name:
                pq.write_table(pa.table({"n": content}), path)
            elif ".arrow" in name:
                with pa.ipc.new_stream(path, pa.schema({"n": pa.int64()})) as writer:
                    writer.write_table(pa.table({"n": content}))
            elif ".csv" in name:
                path.write_text("n,word\n" + "".join(f"{n},w\n" for n in content))
            else:
                path.write_text("".join(f'{{"n": {n}}}\n' for n in content))
        return root

    return put


@pytest.fixture
def numbers(source):
    return lambda *arguments, **options: [row["n"] for row in source(*arguments, **options)]
