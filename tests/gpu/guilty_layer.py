"""A layer that makes an illegal access during the benchmark search, between healthy ones."""

import torch

torch.backends.cudnn.benchmark = True
model = torch.nn.Sequential(
    torch.nn.Conv2d(8, 16, 3, padding=1),
    torch.nn.Conv2d(16, 32, 1),
    torch.nn.Conv2d(32, 16, (9, 4), stride=(16, 1), padding=(259200, 0), dilation=(32400, 128)),
    torch.nn.Conv2d(16, 8, 1),
)
data = torch.randn(8, 8, 7, 385, device="cuda", dtype=torch.half)
model.cuda().half()(data).sum().backward()
torch.cuda.synchronize()
