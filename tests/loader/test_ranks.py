import os
import subprocess
import sys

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


STEP = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_JOB_NAME": "bash"}
TERMINAL = STEP | {"SLURM_PTY_PORT": "40000"}


@pytest.fixture
def slurm_task(monkeypatch, tmp_path):
    """Starts a shell with these arguments, which waits for input, and names it as the process of Slurm's task."""
    started = []

    def start(environment, *arguments):
        for name in ("job.sh", "slurm_script"):
            (tmp_path / name).write_text("echo; read line")
        command = ["sh", *(word.format(tmp_path) for word in arguments)]
        started.append(shell := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        shell.stdin.write(b"" if arguments and arguments[0] != "-e" else b"echo\n")
        shell.stdin.flush()
        shell.stdout.readline()
        for name, value in (environment | {"SLURM_TASK_PID": str(shell.pid)}).items():
            monkeypatch.setenv(name, value)

    yield start
    for shell in started:
        shell.communicate()


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")


@on_linux
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("plugin", [{}, {"PMI_RANK": "0", "PMI_SIZE": "4"}])
@pytest.mark.parametrize(
    ("environment", "arguments"), [(TERMINAL, []), (TERMINAL, ["-e"]), (STEP, ["{}/slurm_script"])]
)
def test_a_slurm_shell_and_a_script_submitted_from_a_step_run_alone(slurm_task, environment, arguments, plugin):
    slurm_task(environment | plugin, *arguments)
    assert rows(fl.DataLoader(range(8), 2, shard="auto")) == rows(fl.DataLoader(range(8), 2)) == list(range(8))


@on_linux
def test_a_step_that_inherits_a_shells_variables_is_shared_out(slurm_task, monkeypatch):
    slurm_task(TERMINAL, "{}/job.sh")
    with pytest.warns(UserWarning, match="rank 0 of 4"):
        assert rows(fl.DataLoader(range(8), 2, shard="auto")) == [0, 1]
    monkeypatch.setenv("SLURM_PROCID", "3")
    assert rows(fl.DataLoader(range(8), 2, shard="auto")) == [6, 7]


@on_linux
def test_a_program_that_srun_runs_with_a_terminal_is_rank_zero():
    program = "import os, feedline as fl; os.environ['SLURM_TASK_PID'] = str(os.getpid()); "
    program += "print(*fl.DataLoader(range(8), 2, shard='auto'))"
    done = subprocess.run([sys.executable, "-c", program], env=os.environ | TERMINAL, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[0 1]\n", "")


@pytest.mark.parametrize(
    "environment",
    [
        {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "4"},
        {"PMI_RANK": "1", "PMI_SIZE": "4"},
        {"MV2_COMM_WORLD_RANK": "1", "MV2_COMM_WORLD_SIZE": "4"},
        {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "4", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"},
        {"PMI_RANK": "1", "PMI_SIZE": "4", "MPI_LOCALNRANKS": "4", **TERMINAL},
    ],
)
def test_mpi_settles_auto_and_makes_none_a_warning(environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert rows(fl.DataLoader(range(8), 2, shard="auto")) == [2, 3]
    with pytest.warns(UserWarning, match="every process gets every row.*one of 4") as caught:
        assert rows(fl.DataLoader(range(8), 2)) == list(range(8))
    assert {warning.filename for warning in caught} == {__file__}
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert rows(fl.DataLoader(range(8), 2, shard="auto")) == [2, 3, 6, 7]


def test_a_step_with_slurms_own_pmi_still_needs_a_shard(monkeypatch):
    for name, value in (STEP | {"PMI_RANK": "0", "PMI_SIZE": "4"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match="one of 4 processes"):
        fl.DataLoader(range(8), 2)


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
