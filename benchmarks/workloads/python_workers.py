"""A user's cheap Dataset in two processes, where handing batches over counts most."""

from benchmarks.own_dataset import own_dataset_workload

WORKLOAD = own_dataset_workload(200_000, workers=2, seconds=0, target=15)
