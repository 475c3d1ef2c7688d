"""What it means for a result to agree with its reference. Every tolerance stands here."""

import os

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

# Relative L2 error of a whole output. tf32 has fp16's mantissa, but stores in fp32.
RELATIVE_ERROR = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 2e-2}
# Root mean square error that always passes, so that an output near zero can agree.
ABSOLUTE_FLOOR = {"fp32": 1e-6, "tf32": 1e-4, "fp16": 1e-4}

TWIN_MARGIN = 0.05
TWIN_IOU = 0.95
TWIN_SCORE = 0.02


def reference(model, feeds):
    """ONNX Runtime's outputs by name, for a path, a ModelProto or its bytes."""
    if hasattr(model, "SerializeToString"):
        model = model.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(
        os.fspath(model), options, providers=["CPUExecutionProvider"]
    )
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(feeds)), strict=True))


def dequantized(model):
    """Takes activations as they are, with a scale of 1, and convolves them as floats."""
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "DynamicQuantizeLinear":
            nodes.append(helper.make_node("Identity", node.input, node.output[:1]))
            graph.initializer.append(numpy_helper.from_array(np.float32(1), node.output[1]))
            continue
        if node.op_type == "ConvInteger":
            x, filters, _, zero_point = node.input
            centred = constants[filters].astype("f") - constants[zero_point].reshape(-1, 1, 1, 1)
            graph.initializer.append(numpy_helper.from_array(centred, f"{node.output[0]}_filters"))
            node.op_type = "Conv"
            node.input[:] = [x, graph.initializer[-1].name]
        nodes.append(node)
    result = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    graph.CopyFrom(result)
    return model


def assert_agrees(got, want, precision="fp32", name="the result"):
    """Compares arrays, or dicts or lists of them. Integers, booleans, NaN and Inf must be equal."""
    __tracebackhide__ = True
    if isinstance(want, dict):
        assert set(got) == set(want), f"the outputs are {sorted(got)}, not {sorted(want)}"
        for key, value in want.items():
            assert_agrees(got[key], value, precision, f"output '{key}'")
        return
    if isinstance(want, list | tuple) and all(isinstance(item, np.ndarray) for item in want):
        assert len(got) == len(want), f"{len(got)} outputs, not {len(want)}"
        for index, value in enumerate(want):
            assert_agrees(got[index], value, precision, f"output {index}")
        return

    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape, f"{name} has shape {got.shape}, not {want.shape}"
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want, err_msg=name)
        return
    if np.float16 in (got.dtype, want.dtype):
        precision = "fp16"
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite], err_msg=f"{name}: NaN or Inf")
    want = np.where(finite, want, 0)
    difference = np.where(finite, got, 0) - want
    error, size = np.linalg.norm(difference.ravel()), np.linalg.norm(want.ravel())
    if error <= RELATIVE_ERROR[precision] * size + ABSOLUTE_FLOOR[precision] * want.size**0.5:
        return
    worst = tuple(int(i) for i in np.unravel_index(np.argmax(np.abs(difference)), want.shape))
    raise AssertionError(
        f"{name} {want.shape} has a relative error of {error / max(size, 1e-30):.3g}, over "
        f"{RELATIVE_ERROR[precision]} for {precision}; at {worst} it is {got[worst]:.6g}, "
        f"not {want[worst]:.6g}"
    )


def assert_same_detections(got, want, threshold):
    """Each detection well over the threshold, on either side, has a twin on the other.

    A side is an object or dict with boxes, scores and classes, a tuple of those three, or the
    "detections" list of a JSON line.
    """
    __tracebackhide__ = True
    sides = {"result": _columns(got), "reference": _columns(want)}
    for name, other in (("reference", "result"), ("result", "reference")):
        boxes, scores, classes = sides[other]
        for box, score, kind in zip(*sides[name], strict=True):
            if score < threshold + TWIN_MARGIN:
                continue
            overlaps = np.where(classes == kind, _iou(box, boxes), -1)
            if np.any((overlaps >= TWIN_IOU) & (np.abs(scores - score) <= TWIN_SCORE)):
                continue
            nearest = "nothing of that class"
            if np.any(overlaps >= 0):
                best = np.argmax(overlaps)
                nearest = f"{scores[best]:.3f} at {boxes[best].round(1)}, IoU {overlaps[best]:.3f}"
            raise AssertionError(
                f"the {name} has class {kind}, {score:.3f} at {box.round(1)}; "
                f"the {other} has {nearest}"
            )


def _columns(side):
    if hasattr(side, "boxes"):
        side = (side.boxes, side.scores, side.classes)
    elif isinstance(side, dict):
        side = (side["boxes"], side["scores"], side["classes"])
    elif all(isinstance(row, dict) for row in side):
        side = [[row[key] for row in side] for key in ("box", "score", "class")]
    boxes, scores, classes = (np.asarray(column, np.float64) for column in side)
    assert np.isfinite(boxes).all() and np.isfinite(scores).all(), "a detection holds NaN or Inf"
    return boxes.reshape(-1, 4), scores.ravel(), classes.ravel().astype(int)


def _iou(box, boxes):
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    shared = sides.clip(0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) - shared
    # A box that was clipped to nothing is its own twin.
    return np.where(np.abs(boxes - box).max(axis=1) < 1e-3, 1, shared / np.maximum(union, 1e-30))
