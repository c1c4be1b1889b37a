"""What `watch` costs a training step, and whether it moves the largest batch that fits.

python3 benches/watch.py CONVPROBE [steps] [check-all] [largest-batch]
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

STEP = [sys.executable, str(Path(__file__).with_name("train_step.py"))]
WAYS = {
    "plain": [],
    "watch": [sys.argv[1], "watch", "--"],
    "watch --check all": [sys.argv[1], "watch", "--check", "all", "--"],
}
MODELS = ["resnet50", "densenet161"]
WARM_UP_STEPS = 3
STEPS_PER_TURN = 5


class Trainer:
    """A process that takes training steps when it is told to."""

    def __init__(self, way, model):
        self.way = way
        self.process = subprocess.Popen(
            [*WAYS[way], *STEP, model], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        self.times = []

    def ask(self, request):
        print(request, file=self.process.stdin)
        return json.loads(self.process.stdout.readline())


def end(trainers):
    for trainer in trainers:
        trainer.process.stdin.close()
    assert all(trainer.process.wait() == 0 for trainer in trainers)


def compare(ways, model, turns):
    """These steps wait for the CPU, whose speed drifts. So all processes live at once, and take turns."""
    trainers = [Trainer(way, model) for way in ways]

    # No step is timed while another process is still importing PyTorch.
    for trainer in trainers:
        trainer.ask(0)

    first_steps = {trainer.way: trainer.ask(1 + WARM_UP_STEPS)[0] for trainer in trainers}
    for trainer in trainers * turns:
        trainer.times += trainer.ask(STEPS_PER_TURN)

    def median_step(way):
        return statistics.median(time for trainer in trainers if trainer.way == way for time in trainer.times)

    for way, first in first_steps.items():
        step = f"step {1000 * median_step(way):.1f} ms ({median_step(way) / median_step('plain'):.2f} times)"
        print(f"{model}, {way}: {step}, first step {first:.2f} s", flush=True)
    end(trainers)


def steps():
    for model in MODELS:
        compare(["plain", "watch"] * 2, model, turns=5)


def check_all():
    for model in MODELS:
        compare(["plain", "watch --check all"], model, turns=1)


def largest_batch():
    for way in ["plain", "watch"]:
        trainer = Trainer(way, "resnet50")
        print(f"resnet50, {way}: largest batch {trainer.ask('largest-batch')}")
        end([trainer])


BENCHMARKS = {"steps": steps, "check-all": check_all, "largest-batch": largest_batch}
for name in sys.argv[2:] or BENCHMARKS:
    BENCHMARKS[name]()
