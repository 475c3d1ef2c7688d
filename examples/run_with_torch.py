"""Runs a model on PyTorch's GPU tensors, with no copy and no wait: python run_with_torch.py MODEL

MODEL takes one float32 input whose only dynamic axis, if any, is the batch.
"""

import sys

import torch

import foveal

engine = foveal.Engine(sys.argv[1], device="cuda")
context = engine.create_context()
(declared,) = engine.inputs

images = torch.rand(1, *declared.shape[1:], device="cuda")
outputs = context.run({declared.name: images}, stream=torch.cuda.current_stream())
means = {name: torch.from_dlpack(array).float().mean() for name, array in outputs.items()}

context.synchronize()  # Raises if the queued run overflowed.
print(means)
