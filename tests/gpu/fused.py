#!/usr/bin/env python3
"""Fused, scaled and strided convolutions on a Hopper GPU.

    python3 tests/gpu/fused.py [--convprobe BINARY] [--show] [CHECK...]

Run it with the Python that has PyTorch 2.11, JAX and cuDNN 9.19.
"""

import json
import os
import sys
from collections import Counter
from pathlib import Path

from checking import HERE, Journal, check, execute, main
from neighbours import strides_of_a_slice

FUSED = "--set bias=true --set residual=true --set activation=relu"


def run_every_engine(words, exits):
    """Engines may decline, but some must run each pass that is asked for. Returns the failing trials."""
    execute(f"convprobe run {words} --engines all --cudnn {sys.prefix} --out journal.jsonl", exits)
    trials = Journal("journal.jsonl").all("trial")

    print(" ", dict(Counter(f"{trial['pass']} {trial['outcome']} {trial['check']}" for trial in trials)))
    assert all(trial["check"] != "none" for trial in trials if trial["outcome"] == "ok")
    assert {trial["pass"] for trial in trials if trial["outcome"] == "ok"} == {t["pass"] for t in trials}
    return [trial for trial in trials if trial["outcome"] not in ("ok", "unsupported", "skipped")]


def assert_no_alarm(words):
    assert run_every_engine(words, exits=0) == []


@check
def fused():
    assert_no_alarm(f"smoke --pass fwd {FUSED}")


@check
def fused_without_a_residual():
    assert_no_alarm("smoke --id conv2d --pass fwd --set bias=true --set activation=relu")


@check
def fused_in_the_legacy_api():
    assert_no_alarm(f"smoke --pass fwd --api legacy {FUSED}")


@check
def scaled():
    assert_no_alarm("smoke --set alpha=-0.5 --set beta=2")


def strides_with_gaps(dims, layout):
    """Those of a tensor with 8 more channels and 2 more values along the last axis."""
    return strides_of_a_slice(dims, layout, [0, 8] + [0] * (len(dims) - 3) + [2])


@check
def strided():
    records = map(json.loads, execute("convprobe explain smoke --json").stdout.splitlines())

    cases = []
    for record in (record for record in records if record["type"] == "explanation"):
        case = record["case"]
        case["input_strides"] = strides_with_gaps(case["input"], case["layout"])
        case["output_strides"] = strides_with_gaps(record["output"], case["layout"])
        cases.append(case)

    Path("cases.json").write_text(json.dumps(cases))
    failures = {(trial["operation"], trial["engine"]): trial for trial in run_every_engine("cases.json", 1)}

    cudnn_folder = Path(Journal("journal.jsonl").last("environment")["cudnn"]["path"]).parent
    library_path = f"{cudnn_folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"

    # These ignore strides. The exported program, which has a reference of its own, must agree.
    assert set(failures) == {("fwd", "eng71"), ("dgrad", "eng78"), ("wgrad", "eng70")}, list(failures)
    for trial in failures.values():
        one = f"--id {trial['case']['id']} --pass {trial['pass']} --engines {trial['engine']}"
        execute(f"convprobe export journal.jsonl {one} --as cpp --out repro.cpp")
        execute("nvcc -O1 repro.cpp -lcudnn -lcuda -o repro")
        execute("./repro", 1, env={"LD_LIBRARY_PATH": library_path})


def watched_fusions(framework, env=None):
    """Whether each fused call has a residual. All of them must have been checked."""
    layers = f"{sys.executable} {HERE}/watched/fused_layers.py {framework}"
    execute(f"convprobe watch --out journal.jsonl -- {layers}", env=env)

    calls = [call for call in Journal("journal.jsonl").all("call") if not call.get("swallowed")]
    for call in calls:
        assert (call["case"].get("bias"), call["case"].get("activation")) == (True, "relu"), call
        assert (call["outcome"], call["check"]) == ("ok", "bounded"), call
    return [call["case"].get("residual", False) for call in calls]


@check
def watch_pytorch():
    for env in [None, {"TORCH_CUDNN_V8_API_DISABLED": "1"}]:
        assert watched_fusions("torch", env) == [True, False, True, False]


@check
def watch_jax():
    assert set(watched_fusions("jax", {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})) == {False}


@check
def exports():
    execute(f"convprobe export smoke --id conv2d {FUSED} --as python --out repro.py")
    execute(f"{sys.executable} repro.py")

    for keys in [FUSED, "--set alpha=2 --set beta=1 --set output_strides=[40000,1000,30,1]"]:
        execute(f"convprobe export smoke --id conv2d {keys} --as cpp --out repro.cpp")
        execute("nvcc -O1 repro.cpp -lcudnn -lcuda -o repro && ./repro")


if __name__ == "__main__":
    sys.exit(main(__doc__))
