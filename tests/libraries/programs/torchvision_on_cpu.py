"""Lets PyTorch's CPU build import PyPI's torchvision. Rushlight's side is left as users have it.

That torchvision is built for CUDA. Its extension does not load, and its import then fails unless
two of the extension's operators are declared.
"""

import torch

if "rushlight" not in torch.__version__:
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
