"""Two training steps of a torchvision model in f32.

training.py MODEL BATCH   at that batch size
training.py MODEL halve   prints the largest batch up to 1024, by plain halving with a process for each try
"""

import multiprocessing
import os
import sys

# Only so may a process fork after a library has asked whether there is a GPU.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import torch
import torchvision

EXIT_OUT_OF_MEMORY = 3


def train(name: str, batch: int) -> None:
    with torch.device("cuda"):
        model = torchvision.models.get_model(name)
        images = torch.randn(batch, 3, 224, 224)
        labels = torch.zeros(batch, dtype=torch.long)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    for _ in range(2):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    torch.cuda.synchronize()


def train_or_exit(name: str, batch: int) -> None:
    try:
        train(name, batch)
    except RuntimeError as error:
        if any(words in str(error) for words in ("out of memory", "CUDNN_STATUS", "find an engine")):
            sys.exit(EXIT_OUT_OF_MEMORY)
        raise


def halve(name: str) -> int:
    works, fails = 1, 1024
    while fails - works > 1:
        batch = (works + fails) // 2
        process = multiprocessing.get_context("fork").Process(target=train_or_exit, args=(name, batch))
        process.start()
        process.join()

        assert process.exitcode in (0, EXIT_OUT_OF_MEMORY), process.exitcode
        works, fails = (batch, fails) if process.exitcode == 0 else (works, batch)
    return works


if __name__ == "__main__":
    name, batch = sys.argv[1:]
    if batch == "halve":
        print(halve(name))
    else:
        train(name, int(batch))
