"""Writes facebook/detr-resnet-50 (Apache-2.0) from the Hugging Face hub as an ONNX file.

The graph is assembled from the weights, which spares `make demo` a download of PyTorch.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

REPOSITORY = "facebook/detr-resnet-50"
BACKBONE = "model.backbone.conv_encoder.model"
# A 3:2 photo at the size that DETR was trained on. Other shapes are stretched to it.
ROWS, COLUMNS, STRIDE = 800, 1184, 32
WIDTH, HEADS, LAYERS, QUERIES = 256, 8, 6, 100


class Graph:
    """Collects nodes. A tensor is its name, and a layer the prefix of its weights' names."""

    def __init__(self, weights: dict[str, NDArray[np.float32]]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, value: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(value, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, kind: str, *inputs: str | NDArray[Any], name: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = name or f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def parameters(self, layer: str, *names: str) -> list[NDArray[np.float32]]:
        return [self.weights[f"{layer}.{name}"] for name in names or ("weight", "bias")]

    def conv_norm(self, x: str, conv: str, norm: str, stride: int = 1) -> str:
        (kernel,) = self.parameters(conv, "weight")
        x = self.op("Conv", x, kernel, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)
        statistics = self.parameters(norm, "weight", "bias", "running_mean", "running_var")
        return self.op("BatchNormalization", x, *statistics)

    def linear(self, x: str, layer: str, name: str = "") -> str:
        weight, bias = self.parameters(layer)
        return self.op("Add", self.op("MatMul", x, weight.T), bias, name=name)

    def norm(self, x: str, layer: str) -> str:
        return self.op("LayerNormalization", x, *self.parameters(layer))

    def attention(self, x: str, layer: str, query: str, key: str, value: str) -> str:
        def heads(source: str, part: str, order: list[int]) -> str:
            shape = np.array([0, 0, HEADS, WIDTH // HEADS])
            split = self.op("Reshape", self.linear(source, f"{layer}.{part}_proj"), shape)
            return self.op("Transpose", split, perm=order)

        scale = np.array((WIDTH // HEADS) ** -0.5, np.float32)
        query = self.op("Mul", heads(query, "q", [0, 2, 1, 3]), scale)
        shares = self.op("Softmax", self.op("MatMul", query, heads(key, "k", [0, 2, 3, 1])))
        mixed = self.op("MatMul", shares, heads(value, "v", [0, 2, 1, 3]))
        mixed = self.op("Transpose", mixed, perm=[0, 2, 1, 3])
        mixed = self.linear(self.op("Reshape", mixed, np.array([0, 0, WIDTH])), f"{layer}.out_proj")
        return self.norm(self.op("Add", x, mixed), f"{layer}_layer_norm")

    def feed_forward(self, x: str, layer: str) -> str:
        change = self.linear(self.op("Relu", self.linear(x, f"{layer}.fc1")), f"{layer}.fc2")
        return self.norm(self.op("Add", x, change), f"{layer}.final_layer_norm")


def resnet(g: Graph, x: str) -> str:
    x = g.op("Relu", g.conv_norm(x, f"{BACKBONE}.conv1", f"{BACKBONE}.bn1", 2))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate([3, 4, 6, 3], 1):
        for block in range(blocks):
            at = f"{BACKBONE}.layer{stage}.{block}"
            stride = 2 if block == 0 and stage > 1 else 1
            y = g.op("Relu", g.conv_norm(x, f"{at}.conv1", f"{at}.bn1"))
            y = g.op("Relu", g.conv_norm(y, f"{at}.conv2", f"{at}.bn2", stride))
            y = g.conv_norm(y, f"{at}.conv3", f"{at}.bn3")
            if block == 0:
                x = g.conv_norm(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
            x = g.op("Relu", g.op("Add", x, y))
    return x


def cell_positions(rows: int, columns: int) -> NDArray[np.float32]:
    """The sine embedding of each cell's row and column, as [rows * columns, WIDTH]."""

    def line(cells: int) -> NDArray[np.float64]:
        turns = np.arange(1, cells + 1) / (cells + 1e-6) * 2 * np.pi
        angles = turns[:, None] / 10000 ** (np.arange(WIDTH // 4) / (WIDTH // 4))
        return np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(cells, -1)

    parts = [np.repeat(line(rows), columns, axis=0), np.tile(line(columns), (rows, 1))]
    return np.hstack(parts, dtype=np.float32)


def detr(g: Graph) -> None:
    x = g.op("Conv", resnet(g, "pixel_values"), *g.parameters("model.input_projection"))
    x = g.op("Transpose", g.op("Reshape", x, np.array([0, WIDTH, -1])), perm=[0, 2, 1])
    positions = g.constant(cell_positions(ROWS // STRIDE, COLUMNS // STRIDE))
    for layer in (f"model.encoder.layers.{i}" for i in range(LAYERS)):
        placed = g.op("Add", x, positions)
        x = g.feed_forward(g.attention(x, f"{layer}.self_attn", placed, placed, x), layer)
    memory, keys = x, g.op("Add", x, positions)

    # The queries start as zeros of batch 1, and take the batch size from the first attention.
    x = g.constant(np.zeros((1, QUERIES, WIDTH), np.float32))
    positions = g.constant(g.weights["model.query_position_embeddings.weight"])
    for layer in (f"model.decoder.layers.{i}" for i in range(LAYERS)):
        placed = g.op("Add", x, positions)
        x = g.attention(x, f"{layer}.self_attn", placed, placed, x)
        x = g.attention(x, f"{layer}.encoder_attn", g.op("Add", x, positions), keys, memory)
        x = g.feed_forward(x, layer)
    x = g.norm(x, "model.decoder.layernorm")

    g.linear(x, "class_labels_classifier", name="logits")
    for i in range(2):
        x = g.op("Relu", g.linear(x, f"bbox_predictor.layers.{i}"))
    g.op("Sigmoid", g.linear(x, "bbox_predictor.layers.2"), name="pred_boxes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output

    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    names = {int(index): name for index, name in config["id2label"].items()}
    g = Graph(load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    detr(g)

    def tensor(name: str, *shape: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])

    inputs = [tensor("pixel_values", 3, ROWS, COLUMNS)]
    outputs = [tensor("logits", QUERIES, len(names) + 1), tensor("pred_boxes", QUERIES, 4)]
    graph = helper.make_graph(g.nodes, "detr", inputs, outputs, g.constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {"names": repr(dict(sorted(names.items())))})

    output.parent.mkdir(parents=True, exist_ok=True)
    partial = output.with_suffix(".partial")
    partial.write_bytes(model.SerializeToString())
    partial.replace(output)


if __name__ == "__main__":
    main()
