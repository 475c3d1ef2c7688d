"""The least work that a network must do: its convolutions and matrix products, each taken alone."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from harness import Row, time_on_device
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class Layer(NamedTuple):
    """Counts for one image."""

    features: int
    weights: int
    multiplications: int


class _Counter(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.layers: list[Layer] = []

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        y = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        if name in ("conv2d", "linear"):
            x, weight = args[:2]
            self.add(x.numel() + y.numel(), weight.numel(), y.numel() * weight[0].numel())
        elif name == "scaled_dot_product_attention":
            q, k, v = args[:3]
            features = q.numel() + k.numel() + v.numel() + y.numel()
            self.add(features, 0, (q.numel() + y.numel()) * k.shape[-2])
        elif name in ("matmul", "__matmul__", "bmm"):
            # Half of an attention. Its largest tensor, the scores, need never reach memory.
            sizes = sorted(tensor.numel() for tensor in (*args[:2], y))
            self.add(sizes[0] + sizes[1], 0, y.numel() * args[0].shape[-1])
        return y

    def add(self, features: int, weights: int, multiplications: int) -> None:
        self.layers.append(Layer(features, weights, multiplications))


def count_layers(model: nn.Module, image: Tensor) -> list[Layer]:
    with _Counter() as counter, torch.no_grad():
        model(image)
    return list(counter.layers)


def measure_ceilings() -> Row:
    """What the card reaches on a large copy and a large fp16 matrix product."""
    side = 8192
    a, b = (torch.randn(side, side, device="cuda", dtype=torch.float16) for _ in range(2))
    source = a.repeat(4, 1)
    target = torch.empty_like(source)
    copy_ms = time_on_device(lambda: target.copy_(source), 0.05).fastest
    product_ms = time_on_device(lambda: a @ b, 0.05).fastest
    return {"GB/s": 2 * source.nbytes / copy_ms / 1e6, "TFLOP/s": 2 * side**3 / product_ms / 1e9}


def floor(layers: Sequence[Layer], batch: int, ceilings: Row) -> Row:
    """Bytes in fp16 and operations; with ceilings, also the time of each layer's slower one."""
    work = [(2 * (batch * x.features + x.weights), 2 * batch * x.multiplications) for x in layers]
    row = {"MB": sum(b for b, _ in work) / 1e6, "GFLOP": sum(f for _, f in work) / 1e9}
    if ceilings:
        per_byte, per_flop = 1e-6 / ceilings["GB/s"], 1e-9 / ceilings["TFLOP/s"]
        row["ms"] = sum(max(b * per_byte, f * per_flop) for b, f in work)
    return row
