"""OpenCV + ONNX Runtime versions of the crop arithmetic, and tiny models that show their input."""

import functools

import cv2
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

MEAN = np.float32([0.485, 0.456, 0.406])
STD = np.float32([0.229, 0.224, 0.225])
TEMPLATE = np.array(
    [
        [38.2946, 51.6963],
        [73.5318, 51.5014],
        [56.0252, 71.7366],
        [41.5493, 92.3655],
        [70.7299, 92.2041],
    ]
)


def save_model(path, nodes, shape, outputs, **constants):
    """A float model of one input, "x". `outputs` maps names to shapes."""
    tensor = functools.partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
    graph = helper.make_graph(
        nodes,
        "test",
        [tensor("x", shape=shape)],
        [tensor(name, shape=dims) for name, dims in outputs.items()],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path
    )
    return path


def mirror_model(path, height=16, width=8, batch="n"):
    """Its vector is its input."""
    node = helper.make_node("Flatten", ["x"], ["y"])
    return save_model(path, [node], [batch, 3, height, width], {"y": [batch, 3 * height * width]})


def linear_model(path, weights, bias, ending=()):
    """The mean of each channel, times `weights`, plus `bias`, then the operators in `ending`."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["mean"]),
        helper.make_node("Flatten", ["mean"], ["row"]),
        helper.make_node("Gemm", ["row", "w", "b"], ["y0"]),
        *(helper.make_node(op, [f"y{i}"], [f"y{i + 1}"]) for i, op in enumerate(ending)),
    ]
    outputs = {f"y{len(ending)}": ["n", len(bias)]}
    return save_model(
        path, nodes, ["n", 3, 8, 8], outputs, w=np.float32(weights), b=np.float32(bias)
    )


@functools.cache
def session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


def infer(model, picture):
    """The outputs for one HWC picture that is normalized already."""
    runner = session(model)
    feed = np.float32(picture).transpose(2, 0, 1)[None]
    return runner.run(None, {runner.get_inputs()[0].name: feed})


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def boxmot_crop(bgr, box, size, pad=False):
    """The normalized RGB crop of `size` (width, height). A bad box gives a black one."""
    x1, y1, x2, y2 = np.nan_to_num(np.float32(box)).clip(-1e6, 1e6).round().astype(int)
    crop = bgr[max(y1, 0) : max(y2, 0), max(x1, 0) : max(x2, 0)]
    if crop.size == 0 or not np.isfinite(box).all():
        crop = np.zeros((size[1], size[0], 3), np.uint8)
    if pad:
        scale = min(size[0] / crop.shape[1], size[1] / crop.shape[0])
        w, h = max(int(crop.shape[1] * scale), 1), max(int(crop.shape[0] * scale), 1)
        left, top = (size[0] - w) // 2, (size[1] - h) // 2
        canvas = np.full((size[1], size[0], 3), (104, 116, 124), np.uint8)
        canvas[top : top + h, left : left + w] = cv2.resize(crop, (w, h))
        crop = canvas
    return (cv2.resize(crop, size)[..., ::-1] / np.float32(255) - MEAN) / STD


def square_crop(image, box, margin, size):
    """The crop, and its left, top and side in the image."""
    side = round(margin * max(box[2] - box[0], box[3] - box[1]))
    left, top = (round((box[i] + box[i + 2] - side) / 2) for i in (0, 1))
    framed = np.pad(image, ((side, side), (side, side), (0, 0)))
    crop = framed[top + side : top + 2 * side, left + side : left + 2 * side]
    return cv2.resize(crop, (size, size)), left, top, side


def aligned_face(image, points):
    rows = [row for x, y in points for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, dx, dy = np.linalg.lstsq(np.float64(rows), TEMPLATE.ravel(), rcond=None)[0]
    return cv2.warpAffine(image, np.array([[a, -b, dx], [b, a, dy]]), (112, 112))


def scrfd_faces(model, rgb):
    """Rows of box, score and five points, as InsightFace decodes them, best first."""
    ratio = 640 / max(rgb.shape[:2])
    height, width = int(rgb.shape[0] * ratio), int(rgb.shape[1] * ratio)
    canvas = np.zeros((640, 640, 3), np.uint8)
    canvas[:height, :width] = cv2.resize(rgb, (width, height))
    outputs = [output[0] for output in infer(model, (canvas - 127.5) / 128)]
    rows = []
    for level, stride in enumerate((8, 16, 32)):
        scores, sides, points = outputs[level::3]
        for row in np.flatnonzero(scores >= 0.5):
            cell = np.array(divmod(row // 2, 640 // stride)[::-1])
            box = np.concatenate([cell - sides[row, :2], cell + sides[row, 2:]])
            scale = stride * rgb.shape[0] / height
            rows.append([*box * scale, scores[row, 0], *(np.tile(cell, 5) + points[row]) * scale])
    boxes = [[x1, y1, x2 - x1 + 1, y2 - y1 + 1] for x1, y1, x2, y2, *_ in rows]
    return np.array(rows)[cv2.dnn.NMSBoxes(boxes, [float(row[4]) for row in rows], 0, 0.4)]


def yunet_faces(model, bgr):
    """The same rows, as OpenCV decodes YuNet."""
    canvas = np.pad(bgr, ((0, -bgr.shape[0] % 32), (0, -bgr.shape[1] % 32), (0, 0)))
    names = [output.name for output in session(model).get_outputs()]
    outputs = {name: output[0] for name, output in zip(names, infer(model, canvas), strict=True)}
    rows = []
    for stride in (8, 16, 32):
        scores = np.sqrt(outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"])[:, 0]
        for row in np.flatnonzero(scores >= 0.6):
            cell = np.array(divmod(row, canvas.shape[1] // stride)[::-1])
            numbers = outputs[f"bbox_{stride}"][row]
            centre, half = (cell + numbers[:2]) * stride, np.exp(numbers[2:]) * stride / 2
            points = (np.tile(cell, 5) + outputs[f"kps_{stride}"][row]) * stride
            rows.append([*centre - half, *centre + half, scores[row], *points])
    boxes = [[int(x1), int(y1), int(x2 - x1), int(y2 - y1)] for x1, y1, x2, y2, *_ in rows]
    return np.array(rows)[cv2.dnn.NMSBoxes(boxes, [float(row[4]) for row in rows], 0, 0.3)]
