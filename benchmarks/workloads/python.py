"""A user's cheap Dataset with no workers, where collating counts most."""

from benchmarks.own_dataset import own_dataset_workload

WORKLOAD = own_dataset_workload(200_000, workers=0, seconds=0, target=4)
