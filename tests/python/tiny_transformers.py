"""Tiny versions of real networks, from their own libraries. Each has two or more attentions."""

import torch
from torch import nn

SIZE = 32


def timm_model(name, **sizes):
    import timm

    return timm.create_model(name, num_classes=8, **sizes)


def transformers_model(architecture, outputs, attention, **config):
    from libraries import Transformers

    return Transformers(architecture, outputs, attn_implementation={"": attention}, **config)


def timm_vit():
    sizes = {"embed_dim": 32, "depth": 2, "num_heads": 2}
    return timm_model("vit_tiny_patch16_224", img_size=SIZE, patch_size=8, **sizes)


def timm_swin():
    sizes = {"embed_dim": 16, "depths": (2,), "num_heads": (2,), "window_size": 4}
    return timm_model("swin_tiny_patch4_window7_224", img_size=SIZE, **sizes)


def torchvision_vit():
    from torchvision.models import VisionTransformer

    return VisionTransformer(SIZE, 8, 2, 2, 32, 64, num_classes=8)


def torchvision_swin():
    from torchvision.models import SwinTransformer

    return SwinTransformer([4, 4], 16, [2], [2], [4, 4], num_classes=8)


def dinov2(attention):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    return transformers_model(
        "Dinov2Model", ("last_hidden_state",), attention, image_size=SIZE, patch_size=8, **sizes
    )


def detr(attention):
    from transformers import ResNetConfig

    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], layer_type="basic")
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 5}
    sizes |= {"encoder_layers": 1, "encoder_attention_heads": 2}
    sizes |= {"decoder_layers": 2, "decoder_attention_heads": 2}
    return transformers_model(
        "DetrForObjectDetection", ("logits",), attention, backbone_config=backbone, **sizes
    )


class Multihead(nn.Module):
    """nn.MultiheadAttention in both of its forms, with the sequence first and with masks."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, 32, 8, 8)
        self.first = nn.MultiheadAttention(32, 2)
        self.second = nn.MultiheadAttention(32, 2)
        self.register_buffer("causal", torch.ones(16, 16, dtype=torch.bool).triu(1))

    def forward(self, images):
        x = self.embed(images).flatten(2).permute(2, 0, 1)
        x = x + self.first(x, x, x, attn_mask=self.causal)[0]
        padding = (images[:, 0, 0, :16] > 0.6) & (torch.arange(16) > 0)
        return self.second(x[:5], x, x, key_padding_mask=padding, need_weights=False)[0].sum(0)


def ultralytics_blocks():
    from ultralytics.nn.modules import block

    return nn.Sequential(nn.Conv2d(3, 32, 8, 8), block.Attention(32, 2), block.AAttn(32, 2, 2))


# Each with its library, and the number of attentions that depend on the image.
MODELS = {
    "timm_vit": (timm_vit, "timm", 2),
    "timm_swin": (timm_swin, "timm", 2),
    "torchvision_vit": (torchvision_vit, "torchvision", 2),
    "torchvision_swin": (torchvision_swin, "torchvision", 2),
    "dinov2_eager": (lambda: dinov2("eager"), "transformers", 2),
    "dinov2_sdpa": (lambda: dinov2("sdpa"), "transformers", 2),
    "detr_eager": (lambda: detr("eager"), "transformers", 4),
    "detr_sdpa": (lambda: detr("sdpa"), "transformers", 4),
    "multihead": (Multihead, "torch", 2),
    "ultralytics": (ultralytics_blocks, "ultralytics", 2),
}
