import atexit
import os

import torch.distributed

from tests.launch import ENVIRONMENT

os.environ |= ENVIRONMENT
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
atexit.register(torch.distributed.destroy_process_group)
device, stages, replicas, shards = "cpu", 1, 1, 1  # tests/end_to_end/test_libai_mesh.py has real meshes
