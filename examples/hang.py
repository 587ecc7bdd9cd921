"""A DDP job on CPUs in which rank 2 stops. Once the others time out, every rank dumps its flight recorder.

torchrun --nproc-per-node 4 examples/hang.py dumps
skewbench analyze dumps
"""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

TIMEOUT_S = 5

dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
for step in range(4):
    if step == 3:
        dist.set_timeout(timedelta(seconds=TIMEOUT_S))
        if rank == 2:
            time.sleep(TIMEOUT_S + 1)
            break
    try:
        model(torch.randn(2, 8)).sum().backward()
    except RuntimeError:
        break

# NCCL's watchdog writes the pickle by itself, but Gloo has none. Either form is enough, and only the pickle has stacks.
folder, c10d = Path(sys.argv[1]), torch._C._distributed_c10d
folder.mkdir(exist_ok=True)
(folder / f"rank_{rank}").write_bytes(c10d._dump_fr_trace())
(folder / f"rank_{rank}.json").write_bytes(c10d._dump_fr_trace_json())
os._exit(0)
