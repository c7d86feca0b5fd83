"""A user's slow Dataset in two processes, where only keeping both busy counts."""

from benchmarks.own_dataset import own_dataset_workload

WORKLOAD = own_dataset_workload(20_000, workers=2, seconds=200e-6, target=1.15)
