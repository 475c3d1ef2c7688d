"""Tiny detectors with each family's box arithmetic, and the tails that exporters put on them.

A network gives boxes [1,N,4] as centre and size in pixels, and scores [1,N,C]. A tail turns those
into a model's outputs. The input is not square, so that swapped axes show.
"""

import numpy as np
import onnx
from detector_models import Builder
from onnx import helper, numpy_helper

HEIGHT, WIDTH, CLASSES = 64, 96, 3
STRIDES = (8, 16)
SIDES = np.float32([WIDTH, HEIGHT, WIDTH, HEIGHT])
PICTURE = np.random.default_rng(0).integers(0, 256, (HEIGHT // 8, WIDTH // 8, 3), np.uint8)
PICTURE = PICTURE.repeat(8, 0).repeat(8, 1)


def ints(*values):
    return np.int64(values)


class Net(Builder):
    def __init__(self, channels_last=False):
        super().__init__((1, HEIGHT, WIDTH, 3) if channels_last else (1, 3, HEIGHT, WIDTH))
        self.planes = self.Transpose("images", perm=[0, 3, 1, 2]) if channels_last else "images"
        self.random = np.random.default_rng(1)

    def weights(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def layer(self, channels, bias=0):
        """A convolution on each level, as rows [1,N,channels]."""
        levels = []
        for stride in STRIDES:
            pooled = self.AveragePool(self.planes, kernel_shape=[stride] * 2, strides=[stride] * 2)
            biases = np.full(channels, bias, np.float32)
            result = self.Conv(pooled, self.weights(channels, 3, 1, 1), biases)
            levels.append(self.Reshape(result, ints(1, channels, -1)))
        return self.Transpose(self.Concat(*levels, axis=2), perm=[0, 2, 1])

    def columns(self, rows, first, end):
        return self.Slice(rows, ints(first), ints(end), ints(-1))

    def join(self, *parts):
        return self.Concat(*parts, axis=-1)

    def pair(self, rows):
        return self.columns(rows, 0, 2), self.columns(rows, 2, 4)

    def corners(self, boxes):
        centre, size = self.pair(boxes)
        half = self.Mul(size, np.float32(0.5))
        return self.join(self.Sub(centre, half), self.Add(centre, half))

    def best(self, scores):
        return self.ReduceMax(scores, axes=[2]), self.cast(self.ArgMax(scores, axis=2), np.float32)

    def top_k(self, values, count):
        names = [f"top_{len(self.nodes)}", f"where_{len(self.nodes)}"]
        self.TopK(values, ints(count), outputs=names)
        return names

    def suppress(self, boxes, scores):
        """What ONNX's NMS keeps: images [n,1], corners [n,4], scores [n,1] and classes [n,1]."""
        corners, by_class = self.corners(boxes), self.Transpose(scores, perm=[0, 2, 1])
        kept = self.NonMaxSuppression(corners, by_class, ints(20), np.float32([0.5]))
        images, classes, rows = (self.Gather(kept, ints(i), axis=1) for i in range(3))
        score = self.Unsqueeze(self.GatherND(by_class, kept), ints(1))
        box = self.GatherND(corners, self.join(images, rows))
        return self.cast(images, np.float32), box, score, self.cast(classes, np.float32)

    def hidden(self, value):
        """The same numbers, through operators that a trace cannot follow."""
        return self.Mul(self.Sign(value), self.Abs(value))


def grid():
    """Each row's cell [N,2], and its stride [N,1]."""
    cells = [(x, y, s) for s in STRIDES for y in range(HEIGHT // s) for x in range(WIDTH // s)]
    return np.split(np.float32(cells), [2], axis=1)


CELLS, CELL_SIZES = grid()
ANCHORS = CELL_SIZES * np.float32([3, 2])


def from_distances(net, distances):
    before, after = net.pair(distances)
    low, high = net.Sub(CELLS + 0.5, before), net.Add(CELLS + 0.5, after)
    centre = net.Div(net.Add(low, high), np.float32(2))
    return net.Mul(net.join(centre, net.Sub(high, low)), CELL_SIZES)


def yolov8(net):
    bins = net.Softmax(net.Reshape(net.layer(16), ints(1, -1, 4, 4)), axis=3)
    distances = net.MatMul(bins, np.arange(4, dtype=np.float32))
    return from_distances(net, distances), net.Sigmoid(net.layer(CLASSES))


def yolo26(net):
    """With its sigmoid spelled out."""
    one = np.float32(1)
    scores = net.Div(one, net.Add(one, net.Exp(net.Neg(net.layer(CLASSES)))))
    return from_distances(net, net.layer(4, bias=4)), scores


def yolov5(net):
    rows = net.Sigmoid(net.layer(5 + CLASSES, bias=1))
    centre, size = (net.Mul(part, np.float32(2)) for part in net.pair(rows))
    centre = net.Mul(net.Add(centre, CELLS - 0.5), CELL_SIZES)
    boxes = net.join(centre, net.Mul(net.Pow(size, np.float32(2)), ANCHORS))
    net.parts = net.columns(rows, 4, 5), net.columns(rows, 5, 99)
    return boxes, net.Mul(*net.parts)


def darknet(net):
    rows = net.layer(5 + CLASSES, bias=1)
    centre, size = net.pair(rows)
    centre = net.Mul(net.Add(net.Sigmoid(centre), CELLS), CELL_SIZES)
    boxes = net.join(centre, net.Mul(net.Exp(size), ANCHORS / 4))
    net.parts = net.Sigmoid(net.columns(rows, 4, 5)), net.Sigmoid(net.columns(rows, 5, 99))
    return boxes, net.Mul(*net.parts)


def yolox(net):
    centre, size = net.pair(net.layer(4))
    boxes = net.Mul(net.join(net.Add(centre, CELLS), net.Exp(size)), CELL_SIZES)
    net.parts = net.Sigmoid(net.layer(1, bias=2)), net.Sigmoid(net.layer(CLASSES))
    return boxes, net.Mul(*net.parts)


def retinanet(net):
    centre, size = net.pair(net.Mul(net.layer(4), np.float32([0.1, 0.1, 0.2, 0.2])))
    centre = net.Add(net.Mul(centre, ANCHORS), (CELLS + 0.5) * CELL_SIZES)
    return net.join(centre, net.Mul(net.Exp(size), ANCHORS)), net.Sigmoid(net.layer(CLASSES))


def rt_detr(net):
    tokens = net.Relu(net.layer(8))
    references = np.c_[(CELLS + 0.5) * CELL_SIZES / SIDES[:2], ANCHORS / SIDES[:2]]
    offsets = net.MatMul(tokens, net.weights(8, 4) / 9)
    boxes = net.Sigmoid(net.Add(offsets, np.log(references / (1 - references))))
    return net.Mul(boxes, SIDES), net.Sigmoid(net.MatMul(tokens, net.weights(8, CLASSES) / 2))


NETWORKS = [yolov8, yolo26, yolov5, darknet, yolox, retinanet, rt_detr]


def ultralytics(net, boxes, scores):
    return {"output0": net.Transpose(net.join(boxes, scores), perm=[0, 2, 1])}


def scores_first(net, boxes, scores):
    return {"y": net.join(scores, net.Div(boxes, SIDES))}


def assigned_in_place(net, boxes, scores):
    """`rows[..., :4] = corners`, which PyTorch exports as a ScatterND."""
    places = np.argwhere(np.ones((1, len(CELLS), 4))).reshape(1, -1, 4, 3)
    return {"y": net.ScatterND(net.join(boxes, scores), places, net.corners(boxes))}


def corners_by_matrix(net, boxes, scores):
    """As YOLOv7 converts its boxes, but with y first."""
    matrix = np.float32([[0, 1, 0, 1], [1, 0, 1, 0], [0, -0.5, 0, 0.5], [-0.5, 0, 0.5, 0]])
    return {"y": net.join(net.MatMul(boxes, matrix), scores)}


def deepstream(net, boxes, scores):
    return {"output": net.join(net.corners(boxes), *net.best(scores))}


def older_deepstream(net, boxes, scores):
    return dict(zip("abc", (*net.best(scores)[::-1], boxes), strict=True))


def pytorch_yolov4(net, boxes, scores):
    return {"boxes": net.Unsqueeze(net.Div(net.corners(boxes), SIDES), ints(2)), "confs": scores}


def split_for_quantizing(net, boxes, scores):
    def rounded(value, step):
        scale = np.float32(step), np.uint8(0)
        return net.DequantizeLinear(net.QuantizeLinear(value, *scale), *scale)

    parts = rounded(boxes, 0.5), scores
    return {name: net.Transpose(x, perm=[0, 2, 1]) for name, x in zip("ab", parts, strict=True)}


def coco_boxes(net, boxes, scores):
    return {"a": net.join(net.columns(net.corners(boxes), 0, 2), net.pair(boxes)[1]), "b": scores}


def end_to_end(net, boxes, scores):
    best, pairs = net.top_k(net.Flatten(scores), 10)
    rows = net.Unsqueeze(net.Div(pairs, ints(CLASSES)), ints(2))
    box = net.GatherElements(net.corners(boxes), net.Tile(rows, ints(1, 1, 4)), axis=1)
    classes = net.cast(net.Mod(pairs, ints(CLASSES)), np.float32)
    return {"output0": net.join(box, *(net.Unsqueeze(x, ints(2)) for x in (best, classes)))}


def yolov7_nms(net, boxes, scores):
    images, box, score, classes = net.suppress(boxes, scores)
    return {"output": net.join(images, box, classes, score)}


def mmdeploy(net, boxes, scores):
    _, box, score, classes = net.suppress(boxes, scores)
    dets = net.Concat(
        net.Unsqueeze(net.join(box, score), ints(0)), np.zeros((1, 1, 5), "f"), axis=1
    )
    labels = net.join(net.Reshape(net.cast(classes, np.int64), ints(1, -1)), np.int64([[0]]))
    order = net.Squeeze(net.top_k(net.Gather(dets, np.int64(4), axis=2), 2)[1], ints(0))
    return {"dets": net.Gather(dets, order, axis=1), "labels": net.Gather(labels, order, axis=1)}


def paddle(net, boxes, scores):
    """Its boxes are fractions times im_shape / scale_factor, both of which have y first."""
    size = net.Div(*(net.input(name, (1, 2), np.float32) for name in ("im_shape", "scale_factor")))
    boxes = net.Mul(net.Div(boxes, SIDES), net.Gather(size, ints(1, 0, 1, 0), axis=1))
    _, box, score, classes = net.suppress(boxes, scores)
    rows = net.join(classes, score, box)
    return {"nms_0.tmp_0": rows, "nms_0.tmp_2": net.Gather(net.Shape(rows), ints(0))}


def tensorflow(net, boxes, scores):
    _, box, score, classes = net.suppress(boxes, scores)
    box = net.Gather(net.Div(box, SIDES), ints(1, 0, 3, 2), axis=1)
    return {
        "detection_boxes:0": net.Unsqueeze(box, ints(0)),
        "detection_classes:0": net.Reshape(classes, ints(1, -1)),
        "detection_scores:0": net.Reshape(score, ints(1, -1)),
        "num_detections:0": net.cast(net.Gather(net.Shape(box), ints(0)), np.float32),
    }


def tensorflow_loop(net, boxes, scores):
    """Its NMS is inside a Loop over the images, and its outputs have no telling names."""
    body = Net()
    # Names count on from the outer graph's.
    body.nodes, body.constants = net.nodes.copy(), net.constants.copy()
    _, box, score, classes = body.suppress(boxes, scores)
    box = body.Gather(body.Div(box, SIDES), ints(1, 0, 3, 2), axis=1)
    results = [body.Reshape(classes, ints(-1)), body.Reshape(score, ints(-1)), box]
    declare, types = helper.make_tensor_value_info, onnx.TensorProto
    go_on = declare(body.Identity("go_on"), types.BOOL, [])
    graph = helper.make_graph(
        body.nodes[len(net.nodes) :],
        "body",
        [declare("trip", types.INT64, []), declare("go_on", types.BOOL, [])],
        [go_on, *(declare(name, types.FLOAT, None) for name in results)],
        body.constants[len(net.constants) :],
    )
    net.constants.append(numpy_helper.from_array(np.int64(1), "trips"))
    net.constants.append(numpy_helper.from_array(np.bool_(True), "true"))
    net.Loop("trips", "true", outputs=list("xyz"), body=graph)
    return dict(zip("abc", "xyz", strict=True))


def rt_detr_deploy(net, boxes, scores):
    size = net.cast(net.input("orig_target_sizes", (1, 2), np.int64), np.float32)
    corners = net.Mul(net.Div(net.corners(boxes), SIDES), net.Tile(size, ints(1, 2)))
    best, pairs = net.top_k(net.Flatten(scores), 10)
    rows = net.Div(pairs, ints(CLASSES))
    places = net.Expand(net.Unsqueeze(rows, ints(2)), ints(1, 1, 4))
    labels = net.Sub(pairs, net.Mul(rows, ints(CLASSES)))
    return {"a": rows, "b": labels, "c": net.GatherElements(corners, places, axis=1), "d": best}


TAILS = [
    ultralytics,
    scores_first,
    assigned_in_place,
    corners_by_matrix,
    deepstream,
    older_deepstream,
    pytorch_yolov4,
    split_for_quantizing,
    coco_boxes,
    end_to_end,
    yolov7_nms,
    mmdeploy,
    paddle,
    tensorflow,
    tensorflow_loop,
    rt_detr_deploy,
]


def export(path, network, tail, channels_last=False, **metadata):
    net = Net(channels_last)
    return net.save(path, tail(net, *network(net)), **metadata)
