"""Runs named checks of the convprobe command, each in a folder of its own."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKS = {}
shows_output = False


def check(function):
    CHECKS[function.__name__] = function
    return function


def execute(command, exits=0, env=None, timeout=120):
    """Runs a shell line in the current folder, with `convprobe` on the path. `exits=None` allows any code."""
    ran = subprocess.run(
        command,
        check=False,
        shell=True,
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | (env or {}),
    )
    if shows_output:
        print(f"$ {command}\n{ran.stderr[-3000:]}{ran.stdout[-5000:]}", flush=True)

    assert exits is None or ran.returncode == exits, (
        f"`{command}` exits {ran.returncode}\n{ran.stdout[-1500:]}\n{ran.stderr[-1500:]}"
    )
    return ran


def program(name):
    """The shell line that runs one of programs/."""
    return f"{sys.executable} {HERE}/programs/{name}"


def relative_error(output):
    return float(re.search(r"relative error (\S+)", output)[1])


class Journal:
    def __init__(self, path):
        self.records = [json.loads(line) for line in Path(path).read_text().splitlines()]

    def all(self, kind):
        return [record for record in self.records if record["type"] == kind]

    def last(self, kind):
        return self.all(kind)[-1]

    def failures(self):
        """`wgrad eng70 wrong`, for each engine that failed."""
        failed = [
            t for t in self.all("trial") if t["outcome"] in ("wrong", "fault", "error") and not t["swallowed"]
        ]
        return {f"{t['pass']} {(t['engine'] or '-').split('_')[0]} {t['outcome']}" for t in failed}


def passes(name):
    """Runs one check in a folder of its own, and prints how it went."""
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            CHECKS[name]()
            passed = True
        except Exception:  # noqa: BLE001 (the other checks must still run)
            traceback.print_exc(file=sys.stdout)
            passed = False
        os.chdir(HERE)

    print(f"{'ok    ' if passed else 'FAILED'} {name} ({time.monotonic() - start:.1f} s)", flush=True)
    return passed


def main(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--convprobe", type=Path, default=HERE.parents[1] / "target/release/convprobe")
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"only these: {', '.join(CHECKS)}")
    parser.add_argument("--show", action="store_true", help="print the end of each command's output")
    arguments = parser.parse_args()

    global shows_output
    shows_output = arguments.show

    with tempfile.TemporaryDirectory() as tools:
        Path(tools, "convprobe").symlink_to(arguments.convprobe.resolve(strict=True))
        os.environ["PATH"] = f"{tools}:{os.environ['PATH']}"
        # Compiling PyTorch's sources at every start would take longer than most checks.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.setdefault("PYTHONPYCACHEPREFIX", f"{tools}/bytecode")

        start = time.monotonic()
        failed = [name for name in arguments.checks or CHECKS if not passes(name)]

    print(
        f"{len(failed)} of {len(arguments.checks or CHECKS)} checks failed, in {time.monotonic() - start:.0f} s"
    )
    return 1 if failed else 0
