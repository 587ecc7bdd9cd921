"""A DDP job on Gloo in which rank 2 stops, and every rank then dumps its flight recorder: real_hang.py FOLDER."""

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
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=TIMEOUT_S))
        if rank == 2:
            time.sleep(TIMEOUT_S + 1)
            break
    try:
        model(torch.randn(2, 8)).sum().backward()
    except RuntimeError:
        break
c10d = torch._C._distributed_c10d
for form, dump in {"pickle": c10d._dump_fr_trace, "json": c10d._dump_fr_trace_json}.items():
    Path(sys.argv[1], form).mkdir(exist_ok=True)
    Path(sys.argv[1], form, f"trace_rank_{rank}").write_bytes(dump())
os._exit(0)
