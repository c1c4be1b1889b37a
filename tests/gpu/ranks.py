"""Each rank runs a convolution of its own batch size, 200 times."""

import os

import torch

data = torch.randn(int(os.environ["RANK"]) + 1, 8, 16, 16, device="cuda")
layer = torch.nn.Conv2d(8, 8, 3).cuda()
for _ in range(200):
    layer(data)
torch.cuda.synchronize()
