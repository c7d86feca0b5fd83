"""Tests against the heavy peers: `make compare`."""

import os

from benchmarks.offline import OFFLINE

os.environ.update(OFFLINE)  # the peers read these when they are imported

collect_ignore = ["trainers"]  # programs to launch, which a search for doctests would run
