"""Trains timm models for two steps each, in f32, f16 and bf16, with benchmark off and then on.

    python3 timm_models.py [MODEL...]

With benchmark on, cuDNN compiles for seconds on each distinct layer. So the models are small, and each
core trains its own.
"""

import itertools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import timm
import torch

MODELS = [
    "lcnet_035", "inception_next_atto", "regnetx_002", "mobilenetv1_100", "test_efficientnet",
    "starnet_s050", "darknet17", "repvgg_a0", "convnext_atto", "resnetblur18",
    "poolformer_s12", "edgenext_xx_small", "resnet18", "pvt_v2_b0", "vgg11",
    "mambaout_femto", "davit_tiny", "xcit_nano_12_p16_224", "convmixer_768_32", "vit_tiny_patch16_224",
]  # fmt: skip


def train(model, dtype, size):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    scaler = torch.amp.GradScaler(enabled=dtype == torch.float16)

    for _ in range(2):
        images = torch.randn(2, 3, size, size, device="cuda")
        with torch.autocast("cuda", dtype=dtype, enabled=dtype != torch.float32):
            loss = torch.nn.functional.cross_entropy(model(images), torch.randint(10, (2,), device="cuda"))

        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert loss.isfinite()


def train_both_ways(name, dtype):
    number = MODELS.index(name)
    torch.manual_seed(number)
    torch.set_num_threads(1)

    layout = torch.channels_last if number % 3 == 0 else torch.contiguous_format
    model = timm.create_model(name, num_classes=10).cuda().to(memory_format=layout)

    # PyTorch keeps a shape's plan whatever the flag says later, so the search gets another size.
    for benchmark, size in ((False, 96), (True, 64)):
        torch.backends.cudnn.benchmark = benchmark
        if hasattr(model, "set_input_size"):
            model.set_input_size(img_size=(size, size))
        train(model, dtype, size)
    print("trained", name, dtype, flush=True)


if __name__ == "__main__":
    jobs = itertools.product(sys.argv[1:] or MODELS, [torch.float32, torch.float16, torch.bfloat16])
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for job in [pool.submit(train_both_ways, *job) for job in jobs]:
            job.result()
