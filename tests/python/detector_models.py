"""Tiny ONNX detectors whose answers are known."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import foveal


class Builder:
    """A graph that reads a picture called "images". Operators are its methods."""

    def __init__(self, shape=(1, 3, 64, 64), dtype=np.float32):
        self.nodes, self.constants, self.inputs = [], [], []
        self.shape = shape
        self.input("images", shape, dtype)

    def input(self, name, shape, dtype):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def __getattr__(self, op):
        def add(*inputs, outputs=None, **attributes):
            names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
            outputs = outputs or [f"{op}_{len(self.nodes)}"]
            self.nodes.append(helper.make_node(op, names, outputs, **attributes))
            return outputs[0]

        return add

    def constant(self, array):
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def cast(self, value, dtype):
        return self.Cast(value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def gated(self, array):
        """`array` for each picture that has a value over 0.9, and zeros for any other."""
        axes = list(range(len(self.shape)))[-3:]
        peak = self.ReduceMax(self.cast("images", np.float32), axes=axes, keepdims=1)
        gate = self.cast(self.Greater(peak, np.float32(0.9)), array.dtype)
        gate = self.Reshape(gate, np.int64([0] + [1] * (array.ndim - 1)))
        return self.Mul(gate, array)

    def save(self, path, outputs, **metadata):
        """`outputs` maps each name to a value, or to an array for gated()."""
        for name, value in outputs.items():
            self.Identity(value if isinstance(value, str) else self.gated(value), outputs=[name])
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "detector", self.inputs, declared, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
        helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
        return path


def head_model(path, head, shape=(1, 3, 64, 64), **metadata):
    outputs = head if isinstance(head, dict) else {"output0": head}
    return Builder(shape).save(path, outputs, **metadata)


def yolov8_head(rows, classes=3, cells=84):
    """A [1,4+C,cells] head whose first cells are `rows`: cx, cy, w, h, then scores."""
    head = np.zeros((1, cells, 4 + classes), np.float32)
    head[0, : len(rows)] = rows
    return np.ascontiguousarray(head.transpose(0, 2, 1))


def white(width=64, height=64):
    return np.full((height, width, 3), 255, np.uint8)


def detector(model, device="cpu", precision="fp32", **options):
    return foveal.Detector(model, device=device, precision=precision, effort="quick", **options)


def write_recipe(folder, text):
    path = folder / "mine.toml"
    path.write_text(text, encoding="utf-8")
    return path


def assert_found(result, *rows):
    """Each row is x1, y1, x2, y2, score, class."""
    __tracebackhide__ = True
    got = np.column_stack([result.boxes, result.scores, result.classes])
    np.testing.assert_allclose(got, np.reshape(rows, (-1, 6)), rtol=1e-5, atol=1e-3)
