"""Two Ray nodes on loopback, which the test has joined as a user would."""

import dataclasses
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.executors.ray import head
from feedline.formats import decoded
from tests.batches import plain
from tests.launch import in_fork
from tests.leftovers import wait_for_end
from tests.lm import tokenizing


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(prefix="fl") as folder:
        for name, value in (head.ENVIRONMENT | {"RAY_TMPDIR": folder, "RAY_ADDRESS": ""}).items():
            patch.setenv(name, value)
        import ray
        from ray.cluster_utils import Cluster

        with head.confined():
            nodes = Cluster(enable_token_auth=False)
            try:
                nodes.add_node(**head.NODE)
                nodes.add_node(**head.NODE)
                ray.init(nodes.address)
                yield nodes
            finally:
                ray.shutdown()
                nodes.shutdown()


pytestmark = pytest.mark.usefixtures("cluster")


def documents(count=300):
    return fl.as_dataset([{"n": n, "ids": list(range(1 + n % 17)), "text": f"row {n}"} for n in range(count)])


def noisy(source):
    return source.random_map(lambda row, rng: row | {"noise": rng.random(3)})


def epochs(source, **options):
    with fl.DataLoader(source, 8, shuffle=True, pad={"ids": 0}, **options) as loader:
        return [[plain(batch) for batch in loader] for _ in range(2)]


def test_batches_equal_the_local_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
    (path,) = fl.write(documents(), tmp_path / "a.jsonl")
    for source in noisy(documents()), noisy(fl.stream(path)), fl.read(path), documents().cache(tmp_path / "cache"):
        assert epochs(source, executor="ray") == epochs(source, num_workers=0)
    options = {"bucket_by": "ids", "shard": (1, 3), "fill_last": "real"}
    source = documents().map(lambda row: row)
    assert epochs(source, executor="ray", **options) == epochs(source, num_workers=0, **options)


def test_global_generators_are_seeded_as_in_processes():
    source = documents(40).map(lambda row: row | {"draw": random.random() + np.random.rand()})
    assert epochs(source, executor="ray") == epochs(source, num_workers=2)


def test_a_pass_resumes_from_a_local_state():
    local, there = (fl.DataLoader(noisy(documents()), 8, True, executor=kind) for kind in ("threads", "ray"))
    whole = [plain(batch) for batch in local]
    local.set_epoch(0)
    list(islice(local, 11))
    there.load_state_dict(local.state_dict())
    assert [plain(batch) for batch in there] == whole[11:]


def test_large_batches_are_the_users_and_classes_come_back_as_themselves():
    @dataclasses.dataclass
    class Sample:
        pixels: np.ndarray

    source = fl.as_dataset(range(12)).map(lambda n: Sample(np.full(100_000, n)))
    batches = list(fl.DataLoader(source, 4, executor="ray"))
    assert [type(batch) for batch in batches] == [Sample] * 3
    for batch in batches:
        batch.pixels += 1
    assert [n for batch in batches for n in batch.pixels[:, -1]] == list(range(1, 13))


def test_the_dataset_is_sent_once_and_work_in_flight_is_bounded(tmp_path, monkeypatch):
    from feedline.executors.ray import tasks

    class Rows:
        def __init__(self):
            self.values = np.arange(1_000_000)

        def __setstate__(self, state):
            vars(self).update(state)
            with (tmp_path / "unpickled").open("a") as log:
                print(os.getpid(), file=log)

        def __len__(self):
            return 60

        def __getitem__(self, index):
            time.sleep(0.06)  # so that a task stays one batch
            return self.values[index]

    sent, remote = [], tasks._remote_answer.remote
    monkeypatch.setattr(tasks._remote_answer, "remote", lambda cargo, call: sent.append(call) or remote(cargo, call))
    for step, batch in enumerate(fl.DataLoader(Rows(), 1, executor="ray", num_workers=3)):
        assert batch.tolist() == [step]
        assert len(sent) == min(60, step + 1 + 2 * 3)
    assert max(map(len, sent)) < 2000
    pids = (tmp_path / "unpickled").read_text().split()
    assert len(pids) == len(set(pids))


def test_errors_arrive_as_themselves_at_their_batch():
    def check(n):
        if n == 5:
            raise fl.DataError("bad.")
        return {"n": n}[{9: "absent"}.get(int(n), "n")]

    loader = fl.DataLoader(fl.as_dataset(range(20)).map(check), 4, executor="ray", on_error="skip")
    batches = iter(loader)
    with pytest.warns(UserWarning, match="bad"):
        assert [next(batches).tolist() for _ in range(2)] == [[0, 1, 2, 3], [4, 6, 7]]
    with pytest.raises(KeyError, match=r"(?s)absent.*row 9") as caught:
        next(batches)
    assert "in check" in str(caught.value.__cause__)


def test_a_task_that_kills_every_worker_ends_in_an_error():
    loader = fl.DataLoader(fl.as_dataset(range(2)).map(lambda n: os._exit(1)), 2, executor="ray")
    with pytest.raises(fl.FeedlineError, match=r"could not finish the rows.*WorkerCrashedError"):
        list(loader)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_refuses_ray_and_can_use_threads():
    loader = fl.DataLoader(range(10**5), 100, executor="ray", num_workers=2)
    batches = iter(loader)
    next(batches)
    assert "cannot go on in a fork" in in_fork(lambda: len(list(batches)))
    assert 'Use executor="threads"' in in_fork(lambda: len(list(loader)))
    assert in_fork(lambda: len(list(fl.DataLoader(range(10**5), 100, executor="threads")))) == 1000
    assert len(list(batches)) == 999


def test_what_has_no_pickle_is_explained():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="Ray needs a pickle"):
        list(fl.DataLoader(fl.as_dataset(range(2)).map(lambda n: lock and n), 2, executor="ray"))
    made_at_first_use = fl.as_dataset(range(2)).map(lambda n: threading.Lock() and n)
    assert [batch.tolist() for batch in fl.DataLoader(made_at_first_use, 2, executor="ray")] == [[0, 1]]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs from process to process")
@pytest.mark.parametrize("kind", ["indexed", "folder", "tokens", "cache", "index"])
def test_a_file_that_a_node_cannot_see(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
    here = Path("/proc/self/cwd/only-here")
    (here / "class").mkdir(parents=True)
    (here / "class/a.txt").write_text("a\n")
    if kind == "index":
        monkeypatch.setenv("FEEDLINE_CACHE", str(here / "cache"))
    source = {
        "indexed": lambda: fl.read(here / "class/a.txt"),
        "folder": lambda: fl.read(here, fl.TextFolder()),
        "tokens": lambda: fl.read(here / "class/a.txt", fl.Tokens("uint8")),
        "cache": lambda: documents().cache(here / "cache"),
        "index": lambda: fl.read(tmp_path / "only-here/class/a.txt"),
    }[kind]()
    with pytest.raises(fl.FeedlineError, match=rf"Ray node .*127\.0\.0\.1.* cannot see {here}.*shared file system"):
        list(fl.DataLoader(source, 1, executor="ray", on_error="skip"))
    for sent in (source.cache(), fl.stream(here / "class/a.txt")):  # the two ways out that need no shared files
        expected = [plain(batch) for batch in fl.DataLoader(sent, 100)]
        assert [plain(batch) for batch in fl.DataLoader(sent, 100, executor="ray")] == expected


def test_flat_map_and_batch_fn_give_the_local_batches(tmp_path):
    paths = fl.write(documents(), tmp_path / "a.jsonl", shards=4)
    for opened, options in (fl.read, {}), (fl.stream, {}), (fl.stream, {"shard_by": "files", "steps": 20}):
        source = opened(paths).flat_map(lambda row: [row] * (row["n"] % 3))
        options = {**options, "batch_fn": lambda batch, rng: (batch, rng.random())}
        assert epochs(source, executor="ray", **options) == epochs(source, num_workers=0, **options)


def test_a_rank_s_share_gives_the_local_batches(tmp_path):
    rows = noisy(fl.stream(fl.write(documents(), tmp_path / "a.parquet", shards=8)))
    packed = rows.filter(lambda row: row["n"] % 3).keep("ids").pack("ids", 16, split=True)
    for source, options in (rows, {"bucket_by": "ids"}), (packed, {"steps": 9}):
        options = {**options, "shard": (1, 2), "shard_by": "files"}
        assert epochs(source, executor="ray", **options) == epochs(source, num_workers=0, **options)


@pytest.mark.parametrize("shard_by", ["rows", "files"])
def test_written_files_equal_the_local_ones(tmp_path, monkeypatch, shard_by):
    monkeypatch.chdir(tmp_path)  # which is not the nodes' folder
    rows = noisy(fl.stream(fl.write(documents(), "in/a.jsonl", shards=6)))
    there, local = (
        [Path(path).read_bytes() for path in fl.write(rows, "a.parquet", shards=3, shard_by=shard_by, executor=kind)]
        for kind in ("ray", "auto")
    )
    assert there == local


TOKENISING = """
import os, pathlib, sys, time
import feedline as fl, tokenizers
from feedline.lm import Tokenize

here, run = pathlib.Path.cwd(), sys.argv[1]

def noted(row):
    number = int(row["text"].split()[-1])
    (here / "seen" / f"{run} {number // 100}").touch()
    if (run, number) == ("first", 1350):
        while len(list(here.glob("out/.*/*.receipt"))) < 3:
            time.sleep(0.05)
        (here / "stuck.partial").write_text(str(os.getpid()))
        (here / "stuck.partial").replace(here / "stuck")
        time.sleep(600)
    return row

tokenize = Tokenize("text", tokenizers.Tokenizer.from_str((here / "tokenizer.json").read_text()))
documents = fl.stream("in").map(noted).map(tokenize)
fl.write(documents, "out/corpus.bin", shards=4, shard_by="files", executor="ray", num_workers=2, key="1")
"""


def test_a_corpus_is_tokenised_into_shards_across_a_kill(cluster, tmp_path):
    texts = [f"Hello, this is the document {number}" for number in range(1000, 1400)]
    fl.write({"text": texts}, tmp_path / "in/a.jsonl", shards=4)
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizing.spec(["</s>"])))
    (tmp_path / "seen").mkdir()
    command, options = (
        [sys.executable, "-c", TOKENISING],
        {"cwd": tmp_path, "env": os.environ | {"RAY_ADDRESS": cluster.address}},
    )
    with subprocess.Popen([*command, "first"], **options) as job:
        while job.poll() is None and not (tmp_path / "stuck").exists():
            time.sleep(0.1)
        job.kill()
    assert not wait_for_end([int((tmp_path / "stuck").read_text())])
    assert all(path.name.startswith(".") for path in (tmp_path / "out").iterdir())

    subprocess.run([*command, "second"], check=True, timeout=300, **options)
    assert [path.name for path in (tmp_path / "seen").glob("second*")] == ["second 13"]
    paths = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in paths] == [
        f"corpus-0000{n}-of-00004.{end}" for n in range(4) for end in ("bin", "idx")
    ]
    tokenizer = tokenizing.tokenizer(["</s>"])
    assert fl.read(paths).column("input_ids").tolist() == [tokenizing.encode(tokenizer, text) for text in texts]


def test_a_node_is_removed_in_mid_epoch(cluster, tmp_path):
    import ray

    (doomed,) = cluster.worker_nodes
    doomed_id, stuck = doomed.node_id, tmp_path / "stuck"

    def work(row):
        if ray.get_runtime_context().get_node_id() == doomed_id and row["n"] >= 100:
            stuck.touch()
            time.sleep(600)  # so the epoch can end only if this task runs again elsewhere
        time.sleep(0.005)
        return row

    def remove():
        while not stuck.exists() and not ended.wait(0.05):
            pass
        cluster.remove_node(doomed, allow_graceful=False)

    ended, remover = threading.Event(), threading.Thread(target=remove)
    remover.start()
    try:
        batches = [plain(batch) for batch in fl.DataLoader(noisy(documents(1000)).map(work), 8, executor="ray")]
    finally:
        ended.set()
        remover.join()
        cluster.add_node(**head.NODE)
    assert stuck.exists()
    assert batches == [plain(batch) for batch in fl.DataLoader(noisy(documents(1000)), 8)]
