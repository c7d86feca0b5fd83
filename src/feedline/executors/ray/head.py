"""A program that runs a Ray cluster on this machine alone, until its input ends.

It is a process of its own because starting Ray changes a process's group, signals and environment.
"""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On any system, this makes Ray take the loopback address, and not find its own by a route to a public host.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# With no accelerator to describe, Ray does not ask the cloud's metadata service about a TPU.
NODE: dict[str, Any] = {"include_dashboard": False, "num_gpus": 0, "resources": {"TPU": 0}}


@contextmanager
def confined() -> Iterator[None]:
    """For starting or joining a cluster on loopback, in a process that may have imported Ray without ENVIRONMENT."""
    with (
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # That server probes the clouds' metadata addresses even with the dashboard and the usage reports off.
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def main(cores: int, folder: Path) -> None:
    import ray

    try:
        with confined():
            context = ray.init("local", num_cpus=cores, log_to_driver=False, _temp_dir=str(folder), **NODE)
        (folder / "starting").write_text(context.address_info["gcs_address"])
        (folder / "starting").replace(folder / "address")
        sys.stdin.readline()
    finally:
        ray.shutdown(wait_for_processes=True)
    shutil.rmtree(folder, ignore_errors=True)  # here, since the parent may have been killed


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
