"""Models that report what they were fed."""

import json

import numpy as np
from detector_models import Builder, write_recipe

import foveal

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def noise(width, height, channels=3):
    return np.random.default_rng([width, height]).integers(0, 256, (height, width, channels), "u1")


def normalized(pixels, mean=0.0, std=1.0):
    """[H,W,3] bytes as a network's [3,H,W]."""
    return ((np.asarray(pixels) / 255 - mean) / std).transpose(2, 0, 1)


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")


def rename_input(graph, name):
    graph.inputs[0].name = name
    for node in graph.nodes:
        node.input[:] = [name if each == "images" else each for each in node.input]


def echo_model(path, size=(12, 12), before=None, name="images", step=1, **metadata):
    """An embedder of its own input, or of what `before` makes of it, followed by a 1."""
    graph = Builder(("n", 3, *size))
    flat = graph.Flatten(before(graph) if before else "images")
    sampled = graph.Slice(flat, *np.int64([[0], [2**40], [1], [step]]))
    vector = graph.Pad(sampled, np.int64([0, 0, 0, 1]), np.float32(1))
    rename_input(graph, name)
    path.parent.mkdir(exist_ok=True)
    return graph.save(path, {"vector": vector}, **metadata)


def echo(model, device="cpu", **options):
    """A function from a picture, and perhaps a box, to the flat input of an echo_model()."""
    embedder = foveal.Embedder(model, device=device, precision="fp32", effort="quick", **options)

    def fed(pixels, *boxes):
        (vector,) = (embedder(pixels, boxes) if boxes else embedder([pixels])).vectors
        return vector[:-1] / vector[-1]

    return fed


def assert_fed(got, want, levels=0.05, step=1):
    """`levels` is in 255ths, so that the default passes nothing but the same bytes."""
    __tracebackhide__ = True
    np.testing.assert_allclose(got, np.ravel(want)[::step], rtol=2e-6, atol=levels / 255)


class CanvasProbe:
    """A detector of any input size. Its scores hold its input, and each box is its canvas."""

    OUTPUT = """[output]
        columns = []
        boxes = "boxes"
        scores = "scores"
        classes = "classes"
        coding = "corners"
        units = "pixels"
        activation = "none"
        nms = "none"
        clip = false
        """

    def __init__(self, folder, lines="", size=("h", "w"), name="images", step=1, **metadata):
        graph = Builder(("batch", 3, *size))
        flat = graph.Slice(graph.Flatten("images"), *np.int64([[0], [2**40], [1], [step]]))
        rows = graph.Shape(flat)
        sides = graph.Gather(graph.cast(graph.Shape("images"), np.float32), np.int64([3, 2]))
        box = graph.Concat(np.float32([0, 0]), sides, axis=0)
        places = graph.Range(np.int64(0), graph.Gather(rows, np.int64(1)), np.int64(1))
        outputs = {
            "boxes": graph.Expand(box, graph.Concat(rows, np.int64([4]), axis=0)),
            "scores": graph.Add(graph.Mul(flat, np.float32(0.0625)), np.float32(0.5)),
            "classes": graph.Expand(graph.cast(places, np.int32), rows),
        }
        rename_input(graph, name)
        self.model = graph.save(folder / "probe.onnx", outputs, **metadata)
        text = f"conf = 0\nmax_det = 20000\n[input]\n{lines}\n{self.OUTPUT}"
        self.recipe = write_recipe(folder, text)

    def open(self, device="cpu", **options):
        options = {"precision": "fp32", "effort": "quick", "recipe": self.recipe} | options
        return foveal.Predictor(self.model, device=device, **options)

    @staticmethod
    def fed(result):
        return (result.scores[np.argsort(result.classes)] - 0.5) * 16
