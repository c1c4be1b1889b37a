#!/usr/bin/env python3
"""How well the known defects' rules predict cuDNN 9.19 on a Hopper GPU.

    python3 tests/gpu/known_edges.py [--convprobe BINARY] [CHECK...]

Each rule's check runs random neighbours of the cases on which its defect was measured, and prints those
that it got wrong. A rule must not be judged by the cases that it was fitted to, so after changing one,
choose other neighbours with CONVPROBE_NEIGHBOURS=ANY_WORD. The folder CONVPROBE_JOURNALS gets the
cases with their outcomes, for tests/fixtures/known-edges/.

Run it with the Python that has PyTorch, torchvision and cuDNN 9.19.
"""

import json
import os
import random
import sys
import tomllib
from functools import partial
from pathlib import Path

from checking import CHECKS, HERE, Journal, check, execute, main
from neighbours import neighbours

KNOWN = tomllib.loads((HERE.parents[1] / "crates/convprobe-model/src/known.toml").read_text())["defect"]
NEIGHBOURS = 50
MIN_SHARE_RIGHT = 0.9
# No neighbour changes these.
USUAL_KEYS = ["allow_tf32", "output_padding"]


def records(command):
    return [json.loads(line) for line in execute(command).stdout.splitlines()]


def claims(cases):
    """The ids of the defects that each case resembles, by the case's id."""
    Path("cases.json").write_text(json.dumps(cases))
    explained = [r for r in records("convprobe explain cases.json --json") if r["type"] == "explanation"]
    return {record["id"]: {defect["id"] for defect in record["resembles"]} for record in explained}


def failing_ids(defect, cases):
    """Of the cases on which one of the defect's engines fails, with either end of the buffers guarded."""
    engines = dict.fromkeys(tuple(kind.removeprefix("fused-").split()[:2]) for kind in defect["kinds"])

    failing = set()
    for operation, engine in engines:
        untested = [case for case in cases if case["id"] not in failing]
        Path("cases.json").write_text(json.dumps(untested))

        flags = f"--pass {operation} --engines {engine} --count {len(untested)} --no-shrink"
        execute(f"convprobe hunt cases.json {flags} --cudnn {sys.prefix} --out {engine}.jsonl", exits=None)

        journal = Journal(f"{engine}.jsonl")
        assert journal.last("coverage")["cases"] == len(untested)
        failing |= {trial["case"]["id"] for trial in journal.all("trial") if trial["outcome"] != "ok"}
    return failing


def built_in_case(source):
    suite, name = source.split(":")
    return next(case for case in records(f"convprobe import {suite}") if case["id"] == name)


def with_its_outcome(case, failing):
    """As tests/fixtures/known-edges/ keeps it."""
    unusual = {key: value for key, value in case.items() if value is not False and key not in USUAL_KEYS}
    return unusual | {"note": "fails" if case["id"] in failing else "passes"}


def predicts(defect):
    measured = [built_in_case(source) for source in defect["sources"]]
    generator = random.Random(defect["id"] + os.environ.get("CONVPROBE_NEIGHBOURS", ""))

    cases = neighbours(measured, defect["when"], NEIGHBOURS, generator)
    claimed = {name for name, defects in claims(cases).items() if defect["id"] in defects}
    failing = failing_ids(defect, cases)

    for case in cases:
        if case["id"] in claimed ^ failing:
            mistake = "passes, but is claimed" if case["id"] in claimed else "fails, but is not claimed"
            print(f"  {mistake}: {json.dumps(case)}")

    if folder := os.environ.get("CONVPROBE_JOURNALS"):
        lines = [json.dumps(with_its_outcome(case, failing), separators=(",", ":")) + "\n" for case in cases]
        Path(folder, f"{defect['id']}.jsonl").write_text("".join(lines))

    right = len(cases) - len(claimed ^ failing)
    print(f"  {right} of {len(cases)} predicted; {len(failing)} fail")
    assert failing and right >= MIN_SHARE_RIGHT * len(cases)


for defect in KNOWN:
    # The others were not measured by us, or were fixed before 9.19.
    if "kinds" in defect and "fixed" not in defect:
        CHECKS[defect["id"]] = partial(predicts, defect)


def layers_of_real_models():
    sys.path.insert(0, str(HERE.parents[1] / "python"))
    import torch
    from torchvision import models

    import convprobe

    with torch.device("meta"):
        deeplab = models.segmentation.deeplabv3_resnet50(weights_backbone=None)
        networks = [models.resnet50(), models.densenet161(), deeplab]
        inputs = [torch.empty(2, 3, 224, 224), torch.empty(2, 3, 520, 520)]
        return [case for network in networks for x in inputs for case in convprobe.layers(network, x)]


@check
def real_layers_are_claimed_only_if_they_fail():
    layers = layers_of_real_models()
    variants = [
        {"dtype": dtype, "layout": layout} for dtype in ["f32", "f16", "bf16"] for layout in ["nchw", "nhwc"]
    ]
    cases = [layer | variant for layer in layers for variant in variants]
    cases = [case | {"id": str(number)} for number, case in enumerate(cases)]
    resembled = claims(cases)

    for defect in KNOWN:
        claimed = [case for case in cases if defect["id"] in resembled[case["id"]]]
        if claimed:
            failing = failing_ids(defect, claimed)
            print(f"  {defect['id']} claims {len(claimed)} of {len(cases)}, and {len(failing)} of them fail")
            assert not [case for case in claimed if case["id"] not in failing]


if __name__ == "__main__":
    sys.exit(main(__doc__))
