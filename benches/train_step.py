"""Trains a torchvision model for benches/watch.py, and answers each line of its input with one of JSON.

A number asks for the times of so many steps, and `largest-batch` for that.
"""

import json
import sys
import time

import torch
import torchvision

BATCH = 32
# What is left of the card for the search, so that it takes seconds.
SEARCH_BYTES = 6 << 30

model = getattr(torchvision.models, sys.argv[1])().cuda().to(memory_format=torch.channels_last)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)


def step(batch):
    """Returns its time in seconds."""
    start = time.perf_counter()
    images, labels = (
        torch.randn(batch, 3, 224, 224, device="cuda"),
        torch.randint(1000, (batch,), device="cuda"),
    )
    with torch.autocast("cuda", dtype=torch.bfloat16):
        loss = torch.nn.functional.cross_entropy(model(images), labels)

    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def fits(batch):
    optimizer.zero_grad()
    torch.cuda.empty_cache()
    try:
        step(batch)
    except RuntimeError:
        return False
    return True


def largest_batch():
    # Taken before cuDNN's first call, so that whatever convprobe takes comes out of the rest.
    free, _ = torch.cuda.mem_get_info()
    _filler = torch.empty(free - SEARCH_BYTES, dtype=torch.uint8, device="cuda")

    fitting, failing = 1, 256
    while failing - fitting > 1:
        middle = (fitting + failing) // 2
        fitting, failing = (middle, failing) if fits(middle) else (fitting, middle)
    return fitting


for request in map(str.strip, sys.stdin):
    answer = largest_batch() if request == "largest-batch" else [step(BATCH) for _ in range(int(request))]
    print(json.dumps(answer), flush=True)
