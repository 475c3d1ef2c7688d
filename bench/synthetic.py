"""Untrained networks that behave like trained ones, and their export to ONNX."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from harness import write_atomically
from onnx import numpy_helper
from torch import nn


def random_images(shape: Sequence[int], seed: int = 0) -> torch.Tensor:
    """NCHW values in 0..1 with detail at every scale, so that pooling keeps images apart."""
    generator = torch.Generator().manual_seed(seed)
    total = torch.randn(*shape, generator=generator)
    for cells in (1, 4, 16):
        coarse = torch.randn(shape[0], shape[1], cells, cells, generator=generator)
        total += nn.functional.interpolate(coarse, size=tuple(shape[2:]), mode="bilinear")
    return total.mul_(0.7).sigmoid_()


@torch.no_grad()
def randomize(model: nn.Module, example: Any, seed: int = 0, norm_bias: float = 0.1) -> nn.Module:
    """Draws every parameter afresh, and calibrates batch norm on `model(example)`.

    Default initialization leaves zeros and ones, which hide bugs. `norm_bias` is the mean of batch
    norm's biases. Returns `model` in eval mode.
    """
    generator = torch.Generator().manual_seed(seed)
    model.eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith("weight") and parameter.dim() > 1:
            parameter.normal_(0, parameter[0].numel() ** -0.5, generator=generator)
        elif name.endswith("weight"):
            parameter.uniform_(0.5, 1.0, generator=generator)
        else:
            parameter.normal_(0, 0.2, generator=generator)

    def calibrate(norm: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        channels = inputs[0].transpose(0, 1).flatten(1)
        # Removing the whole mean makes a deep random network chaotic: each layer then magnifies
        # the rounding of the one before.
        norm.running_mean.copy_(0.6 * channels.mean(1))
        spread = (channels - norm.running_mean[:, None]).square().mean(1)
        norm.running_var.copy_(spread + 0.1 * spread.mean() + 1e-4)
        if norm.weight is not None:
            norm.weight.uniform_(0.5, 1.0, generator=generator)
            norm.bias.normal_(norm_bias, 0.2, generator=generator)

    # Looking for the statistics also finds torchvision's FrozenBatchNorm2d.
    norms = [m for m in model.modules() if getattr(m, "running_var", None) is not None]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    if hooks:
        model(example)
    for hook in hooks:
        hook.remove()
    return model


def export_onnx(
    model: nn.Module,
    example: Any,
    path: Path,
    *,
    outputs: Sequence[str] = ("output0",),
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
    half: bool = False,
    metadata: Mapping[str, str] | None = None,
    opset: int = 17,
    dynamo: bool = False,
) -> Path:
    """Exports a model whose one input is named "images", by TorchScript unless `dynamo`.

    The first axis is dynamic unless `dynamic_axes` says otherwise. `half` stores weights, inputs
    and outputs as fp16.
    """
    if dynamic_axes is None:
        dynamic_axes = {name: {0: "batch"} for name in ("images", *outputs)}
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            model,
            (example,),
            None if dynamo else buffer,
            input_names=["images"],
            output_names=list(outputs),
            dynamic_axes=dynamic_axes,
            opset_version=max(opset, 18) if dynamo else opset,
            dynamo=dynamo,
            verbose=False,
        )
    exported = program.model_proto if dynamo else onnx.load_from_string(buffer.getvalue())
    if half:
        _narrow_to_fp16(exported.graph)
    onnx.helper.set_model_props(exported, dict(metadata or {}))
    write_atomically(path, exported.SerializeToString())
    return path


def _narrow_to_fp16(graph: onnx.GraphProto) -> None:
    single, half = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
    scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    tensors = [tensor for tensor in graph.initializer if tensor.name not in scales]
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t") and node.output[0] not in scales:
                tensors.append(attribute.t)
            if node.op_type == "Cast" and attribute.name == "to" and attribute.i == single:
                attribute.i = half
    for tensor in tensors:
        if tensor.data_type == single:
            narrowed = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(narrowed, tensor.name))
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == single:
            value.type.tensor_type.elem_type = half
