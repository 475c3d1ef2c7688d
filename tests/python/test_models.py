"""The corpus's networks, and one in NHWC, against ONNX Runtime with no node left on the CPU."""

import cv2
import numpy as np
import onnx
import pytest
from agreement import assert_agrees, assert_same_detections, dequantized, reference
from corpus_photos import IMAGENET, SCENES, load_photo
from operator_cases import Builder, floats, reals, run, weights

import foveal

PRECISIONS = ["fp32", "fp16"]
FACES = ["faces/obama_1.jpg", "faces/two_people.jpg"]
CROPS = [("faces/obama_1.jpg", np.s_[50:310, 215:475]), ("faces/obama_1.jpg", np.s_[:400, 150:550])]
CENTRED = {"mean": 127.5, "deviation": 127.5}
THRESHOLD = 0.25


def cells(height, width, strides=(8, 16, 32), anchors=1):
    """Each cell's (column, row) and its stride."""
    rows = [
        (column, row, stride)
        for stride in strides
        for row in range(height // stride)
        for column in range(width // stride)
    ]
    return np.hsplit(np.repeat(np.array(rows, "f"), anchors, axis=0), [2])


def corners(centres, sizes):
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


# Each of these turns a detector's outputs into boxes [N,4] and scores [N,classes].


def yolox(rows):
    cell, stride = cells(416, 416)
    boxes = corners((rows[:, :2] + cell) * stride, np.exp(rows[:, 2:4]) * stride)
    return boxes, rows[:, 4:5] * rows[:, 5:]


def fastestdet(planes):
    rows = planes.reshape(85, -1).T
    centres = (np.tanh(rows[:, 1:3]) + cells(352, 352, [16])[0]) / 22
    boxes = corners(centres, 1 / (1 + np.exp(-rows[:, 3:5])))
    return boxes * 352, rows[:, :1] ** 0.6 * rows[:, 5:] ** 0.4


def yolov5(rows):
    return corners(rows[:, :2], rows[:, 2:4]), rows[:, 4:5] * rows[:, 5:]


def yolov8(columns):
    return corners(columns[:2].T, columns[2:4].T), columns[4:].T


def end_to_end(rows):
    return rows[:, :4], np.eye(80)[rows[:, 5].astype(int)] * rows[:, 4:5]


def yunet(*levels):
    classes, objects, boxes = (np.vstack(levels[first : first + 3]) for first in (0, 3, 6))
    cell, stride = cells(480, 352)
    boxes = corners((boxes[:, :2] + cell) * stride, np.exp(boxes[:, 2:]) * stride)
    return boxes, np.sqrt(classes * objects)


def scrfd(*levels):
    cell, stride = cells(640, 640, anchors=2)
    sides = np.vstack(levels[3:6])
    return np.hstack([cell - sides[:, :2], cell + sides[:, 2:]]) * stride, np.vstack(levels[:3])


def ultraface(scores, boxes):
    return boxes * 640, scores[:, 1:]


RAW = {"deviation": 1, "bgr": True}
# The photos, their size, how they are scaled, and the decoder if it is a detector.
CORPUS = {
    "detect/yolox_nano": (SCENES, (416, 416), RAW, yolox),
    "detect/fastestdet": (SCENES, (352, 352), {"bgr": True}, fastestdet),
    "detect/yolov5n_fp16": (SCENES, (640, 640), {}, yolov5),
    "detect/yolov8n_int8": (SCENES, (640, 640), {}, yolov8),
    "detect/yolo26n_e2e_int8": (SCENES, (640, 640), {}, end_to_end),
    "face/yunet_n_dynamic": (FACES, (480, 352), RAW, yunet),
    "face/scrfd_500m_kps": (FACES, (640, 640), CENTRED, scrfd),
    "face/ultraface_mask_640": (FACES, (480, 640), CENTRED, ultraface),
    "face/mobilefacenet": (CROPS, (112, 112), CENTRED, None),
    "face/face_quality": (CROPS, (112, 112), CENTRED, None),
    "face/pfld_106_lite": (CROPS, (112, 112), {"bgr": True}, None),
    "face/ssrnet_age": (CROPS, (64, 64), {**IMAGENET, "bgr": True}, None),
    "reid/osnet_x0_25_msmt17": (SCENES, (256, 128), IMAGENET, None),
}


def detections(decode, outputs):
    """What NMS keeps of every box and class over the threshold."""
    boxes, scores = decode(*(output[0].astype(np.float32) for output in outputs))
    rows, classes = np.nonzero(scores > THRESHOLD)
    boxes, scores = boxes[rows], scores[rows, classes]
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    kept = cv2.dnn.NMSBoxesBatched(rectangles.tolist(), scores.tolist(), classes.tolist(), 0, 0.45)
    return boxes[kept], scores[kept], classes[kept]


def on_gpu(path, device, precision):
    return foveal.Engine(path, device=device, precision=precision, effort="quick", strict=True)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", CORPUS)
def test_corpus_model(name, precision, cuda, corpus):
    photos, size, scaling, decode = CORPUS[name]
    path = corpus / "models" / f"{name}.onnx"
    model = dequantized(onnx.load(path))
    engine = on_gpu(path, cuda, precision)
    for photo in photos:
        pixels = load_photo(corpus, photo, *size, **scaling)
        feeds = {model.graph.input[0].name: pixels.astype("f2" if "fp16" in name else "f4")}
        got, want = engine.run(feeds), reference(model, feeds)
        if decode:
            wanted = detections(decode, want.values())
            assert wanted[1].max() > 0.5
            assert_same_detections(detections(decode, map(got.get, want)), wanted, THRESHOLD)
        if decode is end_to_end:
            # Rows whose scores almost tie may change places.
            got, want = got["output0"][..., 4], want["output0"][..., 4]
        if precision == "fp32" or not decode:
            assert_agrees(got, want, precision)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_corpus_nms_model(precision, cuda, corpus):
    folder = corpus / "models" / "detect"
    engine = on_gpu(folder / "nms_yolov5.onnx", cuda, precision)
    for photo in SCENES:
        pixels = load_photo(corpus, photo, 640, 640).astype("f2")
        (rows,) = reference(folder / "yolov5n_fp16.onnx", {"images": pixels}).values()
        feeds = {"detection": rows.astype("f"), "config": reals(100, 0.45, 0.25)}
        want = reference(folder / "nms_yolov5.onnx", feeds)
        assert want["selected_idx"].size > 0
        assert_agrees(engine.run(feeds), want, precision)


def tensorflow_style():
    """As tf2onnx writes a MobileNet block and a decoder: NHWC, and transposed around each layer."""
    builder = Builder(13)

    def node(op, *inputs, **attributes):
        names = [each if isinstance(each, str) else builder.input(each) for each in inputs]
        return builder.node(op, names, **attributes)[0]

    def in_nchw(op, x, *inputs, **attributes):
        y = node(op, node("Transpose", x, perm=[0, 3, 1, 2]), *inputs, **attributes)
        return node("Transpose", y, perm=[0, 2, 3, 1])

    def layer(x, *shape, **attributes):
        y = in_nchw("Conv", x, weights(*shape, scale=np.prod(shape[1:]) ** -0.5), **attributes)
        return node("Clip", node("Add", y, weights(shape[0], mean=1)), np.float32(0), np.float32(6))

    x = node("Pad", builder.input(floats(2, 24, 20, 3)), [0, 0, 0, 0, 0, 1, 1, 0])
    stem = layer(x, 16, 3, 3, 3, strides=[2, 2])
    x = layer(stem, 16, 1, 3, 3, group=16, auto_pad="SAME_UPPER")
    gate = node("Sigmoid", layer(node("ReduceMean", x, axes=[1, 2]), 16, 16, 1, 1))
    x = in_nchw("MaxPool", node("Mul", x, gate), kernel_shape=[2, 2], strides=[2, 2])
    x = node("Resize", x, None, reals(1, 2, 2, 1), mode="linear")
    x = layer(node("Concat", x, stem, axis=3), 5, 32, 1, 1)
    logits = node("MatMul", node("Reshape", x, [2, -1]), weights(600, 7, scale=0.05))
    outputs = dict.fromkeys([node("Softmax", x), logits])
    want = reference(builder.model(outputs), builder.feeds)
    return builder.model(want), builder.feeds, want


@pytest.mark.emulated
@pytest.mark.parametrize("precision", PRECISIONS)
def test_nhwc_model(precision, device, tmp_path):
    model, feeds, want = tensorflow_style()
    assert_agrees(run(model, feeds, tmp_path, device=device, precision=precision), want, precision)
