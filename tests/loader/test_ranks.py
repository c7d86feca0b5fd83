import pytest

import feedline as fl
from tests.batches import real_rows, run_ranks


def rows(loader):
    return [row for batch in loader for row in batch.tolist()]


@pytest.mark.parametrize("names", [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")])
def test_a_launcher_settles_auto_at_first_use_and_makes_none_an_error(names, monkeypatch):
    auto, unset = fl.DataLoader(range(8), 2, shard="auto"), fl.DataLoader(range(8), 2)
    monkeypatch.setenv(names[0], "1")
    monkeypatch.setenv(names[1], "2")
    assert rows(auto) == [2, 3, 6, 7]
    assert rows(fl.DataLoader(range(8), 2, shard=False)) == list(range(8))
    for use in (lambda: len(unset), lambda: fl.DataLoader(range(8), 2)):
        with pytest.raises(ValueError, match=r'one of 2 processes.*shard="auto".*shard=False'):
            use()


def test_the_script_of_a_slurm_job_is_one_process(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert len(fl.DataLoader(range(8), 2)) == len(fl.DataLoader(range(8), 2, shard="auto")) == 4


def test_a_world_size_without_a_rank_is_not_taken_for_rank_zero(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="RANK is not set"):
        len(fl.DataLoader(range(8), 2, shard="auto"))


def test_torch_distributed_comes_before_the_environment_and_a_group_is_a_shard(monkeypatch):
    import torch.distributed as distributed
    from torch.testing._internal.distributed.fake_pg import FakeStore

    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    distributed.init_process_group("fake", rank=3, world_size=4, store=FakeStore())
    try:
        assert rows(fl.DataLoader(range(8), 1, shard="auto")) == [3, 7]
        assert rows(fl.DataLoader(range(8), 1, shard=distributed.new_group([2, 3]))) == [1, 3, 5, 7]
    finally:
        distributed.destroy_process_group()


@pytest.mark.parametrize("world", [2, 4])
@pytest.mark.parametrize("source", [fl.read, fl.stream])
def test_uneven_files_give_equal_steps(source, world, tmp_path):
    for name, numbers in (("a", range(10)), ("b", range(10, 20)), ("c", [20])):
        (tmp_path / f"{name}.csv").write_text("row\n" + "".join(f"{number}\n" for number in numbers))
    steps, _ = run_ranks(lambda shard: fl.DataLoader(source(tmp_path), 2, True, shard=shard), world)
    assert sorted(real_rows(steps)) == list(range(21))


def test_each_rank_maps_only_its_own_rows_of_a_stream():
    calls = []
    stream = fl.Stream.from_generator(lambda _: range(48)).filter(lambda n: n % 2).map(lambda n: calls.append(n) or n)
    assert rows(fl.DataLoader(stream, 2, True, shard=(1, 3))) == calls
    assert len(calls) == 8
