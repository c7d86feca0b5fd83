import os

import pytest

from feedline.executors import cores


@pytest.mark.parametrize(
    ("affinity", "files", "environment", "expected"),
    [
        (6, {}, {}, 6),
        (64, {}, {}, cores.MOST),
        (64, {"cpu.max": "250000 100000\n"}, {}, 3),
        (2, {"cpu.max": "400000 100000\n"}, {}, 2),
        (6, {"cpu.max": "max 100000\n"}, {}, 6),
        (64, {"pod/cpu.max": "200000 100000\n", "pod/job/cpu.max": "max 100000\n"}, {}, 2),
        (64, {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, {}, 1),
        (6, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, {}, 6),
        (64, {"cpu.max": "1200000 100000\n"}, {"LOCAL_WORLD_SIZE": "4"}, 3),
        (2, {}, {"LOCAL_WORLD_SIZE": "4"}, 1),
        (6, {}, {"LOCAL_WORLD_SIZE": ""}, 6),
        (16, {}, {"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NUM_NODES": "2", "SLURM_CPUS_ON_NODE": "16"}, 4),
        (4, {}, {"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NUM_NODES": "2", "SLURM_CPUS_ON_NODE": "16"}, 4),
        (6, {}, {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}, 6),
        (64, {}, {"OMPI_COMM_WORLD_LOCAL_SIZE": "16"}, 4),
        (2, {}, {"MPI_LOCALNRANKS": "16"}, 2),
        (64, {}, {"MPI_LOCALNRANKS": "4", "SLURM_STEP_NUM_TASKS": "1", "SLURM_CPUS_ON_NODE": "12"}, 3),
    ],
)
def test_threads_follow_affinity_quota_and_ranks(affinity, files, environment, expected, tmp_path, monkeypatch):
    for name, text in {"membership": "1:memory:/other\n0::/pod/job\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(affinity)), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert cores.default_threads() == expected
