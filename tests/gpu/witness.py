"""PyTorch as an independent witness. Reads a complete case on each line, and answers with a line.

    witness.py plans         the plan that PyTorch's frontend log shows for each operation
    witness.py fits BYTES    whether forward and backward work with that much memory free
    witness.py bisect BYTES  no cases: a plain bisection of benches/snippet.py, and its time

The parent imports PyTorch but never touches CUDA, so each fork is a fresh CUDA process.
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time

os.environ.update(CUDNN_FRONTEND_LOG_INFO=str(int(sys.argv[1] == "plans")), CUDNN_FRONTEND_LOG_FILE="stderr")

import torch

FORK = multiprocessing.get_context("fork")
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
OPERATIONS = {"ConvFwd": "fwd", "ConvBwdData": "dgrad", "ConvBwdFilter": "wgrad"}


def forward_and_backward(case):
    for flag in ("benchmark", "deterministic", "allow_tf32"):
        setattr(torch.backends.cudnn, flag, case[flag])
    axes = len(case["input"]) - 2

    def tensor(shape):
        if case["layout"] == "nchw":
            return torch.randn(shape, dtype=DTYPES[case["dtype"]], device="cuda")
        data = torch.randn([shape[0], *shape[2:], shape[1]], dtype=DTYPES[case["dtype"]], device="cuda")
        return data.movedim(-1, 1)

    data, weight = tensor(case["input"]).requires_grad_(), tensor(case["weight"]).requires_grad_()
    padding = case["padding"]
    if any(isinstance(axis, list) for axis in padding):
        ends = [end for axis in reversed(padding) for end in (axis if isinstance(axis, list) else [axis] * 2)]
        data, padding = torch.nn.functional.pad(data, ends), [0] * axes
    geometry = case["stride"], padding, case["dilation"], case["transposed"], case["output_padding"]
    out = torch.convolution(data, weight, None, *geometry, case["groups"])
    out.backward(torch.randn_like(out))
    torch.cuda.synchronize()


def works(case):
    try:
        forward_and_backward(case)
    except RuntimeError:
        return False
    return True


def logged_plans(case):
    with tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 2)
        worked = works(case)
        log.seek(0)
        tags = re.findall(r"EXECUTION_PLAN_DESCRIPTOR : (Conv\w+?)_(eng\d+)([^,]*),", log.read())
    plans = {}
    for operation, engine, knobs in tags:
        knobs = sorted(knobs.split("_")[1:], key=lambda knob: int(knob[1:].split("=")[0]))
        plans[OPERATIONS[operation]] = "_".join([engine, *knobs])
    if worked:
        torch.cuda.empty_cache()
    return worked, plans


def hold_all_but(free):
    while (excess := torch.cuda.mem_get_info()[0] - free) > 0:
        torch.cuda.caching_allocator_alloc(
            excess - (64 << 20) if excess > 128 << 20 else max(excess, 10 << 20)
        )


def answer_plans():
    pool = FORK.Pool(1)
    for line in sys.stdin:
        worked, plans = pool.apply(logged_plans, [json.loads(line)])
        print(json.dumps(plans), flush=True)
        if not worked:
            pool.terminate()
            pool = FORK.Pool(1)


def answer_fits(free):
    with FORK.Pool(1) as ballast:
        for line in sys.stdin:
            ballast.apply(hold_all_but, [free])
            with FORK.Pool(1) as fresh:
                print(json.dumps(fresh.apply(works, [json.loads(line)])), flush=True)


def plain_bisection(free):
    hold_all_but(free)
    good, bad, start = 0, 8192, time.monotonic()
    while bad - good > 1:
        batch = (good + bad) // 2
        trial = subprocess.run(
            [sys.executable, "benches/snippet.py", str(batch)], check=False, capture_output=True
        )
        good, bad = (batch, bad) if trial.returncode == 0 else (good, batch)
    print(json.dumps({"largest": good, "seconds": time.monotonic() - start}))


if sys.argv[1] == "plans":
    answer_plans()
else:
    {"fits": answer_fits, "bisect": plain_bisection}[sys.argv[1]](int(sys.argv[2]))
