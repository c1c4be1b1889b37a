"""regnet-1x1 as the snippet in a PyTorch error runs it: snippet.py BATCH [benchmark]."""

import sys

import torch

torch.backends.cudnn.benchmark = "benchmark" in sys.argv
data = torch.randn([int(sys.argv[1]), 3712, 10, 10], dtype=torch.half, device="cuda", requires_grad=True)
net = torch.nn.Conv2d(3712, 3712, kernel_size=1).cuda().half()
out = net(data)
out.backward(torch.randn_like(out))
torch.cuda.synchronize()
