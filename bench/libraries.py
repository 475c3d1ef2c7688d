"""Networks from timm, transformers and Ultralytics, built without a download.

Each library is imported by the function that needs it, so the other networks run without it.
"""

import os
from typing import Any

from torch import Tensor, nn


def from_timm(name: str) -> Any:
    import timm

    return timm.create_model(name)


class Transformers(nn.Module):
    """A model of transformers that takes images and returns the named outputs."""

    def __init__(self, architecture: str, outputs: tuple[str, ...], **config: Any) -> None:
        super().__init__()
        # RT-DETR checks its feature maps' sizes on the device and waits for the answer, which a
        # CUDA graph cannot do. Nothing else reads the tensor of sizes that it copies from the
        # host, so without the check the compiler removes that copy too.
        os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"
        import transformers

        model = getattr(transformers, architecture)
        self.model = model(model.config_class(**config))
        self.outputs = outputs

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        results = self.model(pixel_values=images)
        return tuple(getattr(results, name) for name in self.outputs)

    def drop_masks(self) -> None:
        """Stops masking padding, of which there is none. A mask rules out the fastest kernels."""
        import transformers

        transformers.AttentionInterface.register("unmasked", _unmasked_attention)
        self.model.config._attn_implementation = {"": "unmasked"}


def _unmasked_attention(
    _layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, *_: Any, scaling: float, **_rest: Any
) -> tuple[Tensor, None]:
    result = nn.functional.scaled_dot_product_attention(q, k, v, scale=scaling)
    return result.transpose(1, 2).contiguous(), None


def dinov2_small() -> nn.Module:
    sizes = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}
    return Transformers("Dinov2Model", ("last_hidden_state",), **sizes)


def segformer_b0() -> nn.Module:
    return Transformers("SegformerForSemanticSegmentation", ("logits",), num_labels=150)


def rt_detr_v2() -> nn.Module:
    return Transformers("RTDetrV2ForObjectDetection", ("pred_boxes", "logits"), num_labels=80)


def detr() -> nn.Module:
    return Transformers("DetrForObjectDetection", ("pred_boxes", "logits"), num_labels=91)


def sharpen_attention(model: nn.Module) -> None:
    """Random attention is nearly uniform, and DETR's 18 in a row would average the image away."""
    for name, parameter in model.named_parameters():
        if name.endswith("query_position_embeddings.weight"):
            parameter.div_(parameter.std())
        elif name.endswith("encoder_attn.q_proj.weight"):
            parameter.mul_(4)
        elif ".encoder.layers." in name and (".o_proj." in name or ".fc2." in name):
            parameter.mul_(0.3)


def damp_feedback(model: nn.Module) -> None:
    """Random RT-DETR is chaotic: its deep branches and its sampling magnify any rounding."""
    for name, parameter in model.state_dict().items():
        moves_boxes = "bbox_" in name and ".layers.2." in name
        if moves_boxes or name.endswith("sampling_offsets.weight"):
            parameter.mul_(0.02)
        elif name.endswith("layer.2.normalization.weight"):  # The end of a residual branch.
            parameter.mul_(0.3)
        elif name.endswith("conv1.norm.weight") and "bottlenecks" not in name:
            parameter.mul_(0.2)


def from_ultralytics(name: str) -> Any:
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel(f"{name}.yaml", verbose=False)
    # The distribution's bins are 0, 1, 2 and so on. As a buffer they are not drawn at random.
    if bins := getattr(model.model[-1].dfl, "conv", None):
        weight = bins.weight.data
        del bins.weight
        bins.register_buffer("weight", weight)
    return model


def as_ultralytics_exports(model: Any) -> None:
    """Prepares the model as Ultralytics' exporter does by default: fused, and with no NMS."""
    model.end2end = False
    model.fuse(verbose=False)
    head = model.model[-1]
    head.export, head.format = True, "onnx"
    for layer in model.modules():
        if hasattr(layer, "forward_split"):
            layer.forward = layer.forward_split
