#!/usr/bin/env python3
"""`watch` and `diagnose` on whole programs whose causes are known, on a Hopper GPU.

    python3 tests/gpu/whole_programs.py [--convprobe BINARY] [--show] [CHECK...]

Run it with the Python that has PyTorch 2.11, JAX, timm and cuDNN 9.19.
"""

import sys
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial

from checking import CHECKS, HERE, Journal, check, execute, main, program, relative_error


@dataclass
class Expected:
    command: str
    cause: str | None = None
    # The name and the weight's shape of each layer to blame, in the order in which they show.
    layers: tuple = ()


PROGRAMS = {
    "healthy": Expected(program("healthy.py")),
    "full_card": Expected(program("full_card.py"), "memory"),
    "fault_with_benchmark": Expected(
        program("fault_with_benchmark.py"), "engine", (("context", [16, 32, 9, 4]),)
    ),
    "fault_by_default": Expected(program("fault_by_default.py"), "engine", (("2", [512, 16, 1, 1]),)),
    "fault_in_jax": Expected(program("fault_in_jax.py"), "engine", ((None, [8, 8, 1, 1]),)),
    "bad_index": Expected(program("bad_index.py"), "other-kernel"),
    "half_overflow": Expected(program("half_overflow.py"), "overflow", (("2", [32, 24, 3, 3]),)),
    "silently_wrong": Expected(program("silently_wrong.py"), "engine", (("1", [16384, 1, 1, 1]),)),
    "two_defects": Expected(
        program("two_defects.py"), "engine", (("head", [64, 64, 1, 1]), ("frozen.1", [256, 256, 1, 1]))
    ),
    "mixed_libraries": Expected(
        f"bash {HERE}/programs/mixed_libraries.sh {program('healthy.py')}", "environment"
    ),
}


def blamed(verdicts):
    with_a_case = [verdict for verdict in verdicts if verdict["case"]]
    return [((verdict["layer"] or {}).get("name"), verdict["case"]["weight"]) for verdict in with_a_case]


def assert_causes(verdicts, expected):
    causes = {cause for verdict in verdicts for cause in verdict["causes"][:1]}
    assert causes == {expected.cause} - {None}, verdicts


def watch(expected):
    execute(f"convprobe watch --out journal.jsonl -- {expected.command}", exits=None)
    verdicts = Journal("journal.jsonl").all("verdict")

    assert_causes(verdicts, expected)
    if expected.cause != "memory":
        assert blamed(verdicts)[:1] == list(expected.layers[:1]), verdicts


def timed(command, exits):
    start = time.monotonic()
    execute(command, exits)
    return time.monotonic() - start


def diagnose(expected):
    """It also prints the time, beside that of a plain run."""
    plain = timed(expected.command, None)
    taken = timed(f"convprobe diagnose --out journal.jsonl -- {expected.command}", 1 if expected.cause else 0)
    print(f"diagnose took {taken:.1f} s. Five plain runs and 15 s are {5 * plain + 15:.1f} s")

    verdicts = Journal("journal.jsonl").all("verdict")
    assert_causes(verdicts, expected)
    if expected.cause != "memory":
        assert sorted(blamed(verdicts)) == sorted(expected.layers), verdicts

    if expected.cause == "engine":
        cure = verdicts[0]["fixes"][0]
        assert cure["verified_on"] == "program", cure

        printed = execute(cure["command"]).stdout
        assert "passed" in printed or relative_error(printed) < 0.01, printed
        assert "jax" not in expected.command or "[32.0, 8.0]" in printed, printed


for name, expected in PROGRAMS.items():
    CHECKS[f"watch_{name}"] = partial(watch, expected)
    CHECKS[f"diagnose_{name}"] = partial(diagnose, expected)


@check
def no_false_alarm():
    training = f"{sys.executable} {HERE}/watched/timm_models.py"
    execute(f"convprobe watch --check all --out journal.jsonl -- {training}", timeout=300)

    journal = Journal("journal.jsonl")
    print("plans:", dict(Counter((call["outcome"], call["check"]) for call in journal.all("call"))))
    assert journal.last("verdict")["causes"] == [], journal.all("verdict")


@check
def planted_rows():
    execute(f"cc -shared -fPIC -o after_execute.so {HERE}/watched/after_execute.c")
    planting = f"{sys.executable} {HERE}/watched/planted_row.py"
    execute(f"LD_PRELOAD=$PWD/after_execute.so convprobe watch --out journal.jsonl -- {planting}", 1)

    calls = Journal("journal.jsonl").all("call")
    missed = [call for call in calls if call["outcome"] != "wrong"]
    print(f"caught {len(calls) - len(missed)} of {len(calls)}")
    assert len(calls) == 100 and len(missed) <= 5, missed


if __name__ == "__main__":
    sys.exit(main(__doc__))
