"""Wastes a GPU in the way that its argument names, for long enough that `gpudoze report` will judge it."""

import sys
import time

from rounds import DEVICE, need_torch

SECONDS = float(sys.argv[2])
torch = need_torch()


class SlowSamples(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        end = time.process_time() + 0.002
        while time.process_time() < end:
            pass
        return torch.full((4096,), float(index % 7))


def starved():
    """One loader's CPU sets the pace."""
    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(32))).to(DEVICE)
    loader = torch.utils.data.DataLoader(SlowSamples(), batch_size=64, num_workers=1, multiprocessing_context="fork")
    for batch in loader:
        model(batch.to(DEVICE)).sum().backward()
        yield


def tiny():
    """Batches of one, replayed from a graph so that the GPU is never without a kernel."""
    model = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(500))).to(DEVICE).requires_grad_(False)
    sample, graph = torch.ones(1, 32, device=DEVICE), torch.cuda.CUDAGraph()
    model(sample)
    with torch.cuda.graph(graph):
        model(sample)
    while True:
        for _ in range(20):
            graph.replay()
        torch.cuda.synchronize()
        yield


def idle():
    held = torch.ones(1 << 28, device=DEVICE)
    while held is not None:
        time.sleep(0.1)
        yield


steps = {"starved": starved, "tiny": tiny, "idle": idle}[sys.argv[1]]()
next(steps)
deadline = time.monotonic() + SECONDS
while time.monotonic() < deadline:
    next(steps)
