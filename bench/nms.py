"""EfficientNMS on 32 x 8400 x 80 fp16 scores, beside a torchvision loop over the images."""

import argparse
import functools
import sys
from pathlib import Path

import torch
from harness import Report, time_on_device, time_on_host, write_atomically
from onnx import TensorProto, helper
from torchvision.ops import nms

import foveal

IMAGES, ROWS, CLASSES = 32, 8400, 80
OBJECTS, ROWS_AN_OBJECT = 25, 10
IOU, KEPT, MOST_CANDIDATES = 0.45, 100, 5000
OUTPUTS = ["num_det", "detection_boxes", "detection_scores", "detection_classes"]


def scene() -> tuple[torch.Tensor, torch.Tensor]:
    """Each object is found by several rows, over a faint background, as in a real head."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        corner = torch.rand(IMAGES, ROWS, 2) * 500
        boxes = torch.cat([corner, corner + 20 + torch.rand(IMAGES, ROWS, 2) * 120], dim=2)
        scores = torch.sigmoid(torch.randn(IMAGES, ROWS, CLASSES) * 2 - 11.5).clamp(max=0.2)
        shape = (IMAGES, OBJECTS, ROWS_AN_OBJECT)
        image = torch.arange(IMAGES)[:, None, None]
        rows = torch.rand(IMAGES, ROWS).argsort()[:, : OBJECTS * ROWS_AN_OBJECT].reshape(shape)
        boxes[image, rows] = boxes[image, rows[..., :1]] + torch.randn(*shape, 4) * 4
        classes = torch.randint(CLASSES, (IMAGES, OBJECTS, 1))
        scores[image, rows, classes] = 0.3 + torch.rand(shape) * 0.65
    return boxes.half(), scores.half()


def write_model(path: Path, threshold: float) -> None:
    node = helper.make_node(
        "EfficientNMS_TRT",
        ["boxes", "scores"],
        OUTPUTS,
        domain="TRT",
        score_threshold=threshold,
        iou_threshold=IOU,
        max_output_boxes=KEPT,
    )
    half, whole, info = TensorProto.FLOAT16, TensorProto.INT32, helper.make_tensor_value_info
    inputs = [info("boxes", half, [IMAGES, ROWS, 4]), info("scores", half, [IMAGES, ROWS, CLASSES])]
    outputs = [info(*pair, None) for pair in zip(OUTPUTS, [whole, half, half, whole], strict=True)]
    graph = helper.make_graph([node], "nms", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    write_atomically(path, model.SerializeToString())


def peer(boxes: torch.Tensor, scores: torch.Tensor, threshold: float) -> list[torch.Tensor]:
    """Each image's kept scores."""
    kept = []
    for own_boxes, own_scores in zip(boxes, scores, strict=True):
        rows, classes = (own_scores >= threshold).nonzero(as_tuple=True)
        best, order = own_scores[rows, classes].float().sort(descending=True, stable=True)
        best, order = best[:MOST_CANDIDATES], order[:MOST_CANDIDATES]
        apart = own_boxes[rows[order]].float() + classes[order, None] * 1024
        kept.append(best[nms(apart, best, IOU)[:KEPT]])
    return kept


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    folder = parser.parse_args().out
    report = Report(folder / "nms.json")
    boxes, scores = scene()
    feeds = {"boxes": boxes, "scores": scores}
    for threshold in (0.25, 0.001):
        path = folder / "models" / f"nms_{threshold}.onnx"
        write_model(path, threshold)
        context = foveal.Engine(path, device="cuda", effort="quick").create_context()
        queue = functools.partial(
            context.run, feeds, stream=torch.cuda.current_stream().cuda_stream
        )
        call = functools.partial(
            foveal.efficient_nms, boxes, scores, score_threshold=threshold, iou_threshold=IOU
        )
        got = queue()
        context.synchronize()
        counts, kept = (torch.from_dlpack(got[name]) for name in (OUTPUTS[0], OUTPUTS[2]))
        want = peer(boxes, scores, threshold)
        agrees = all(
            torch.equal(own[:count].float(), other)
            for own, count, other in zip(kept, counts.flatten().tolist(), want, strict=True)
        )
        ours = time_on_device(queue, 0.15).median
        theirs = time_on_device(functools.partial(peer, boxes, scores, threshold), 0.1).median
        report.add(
            threshold=str(threshold),
            candidates=int((scores >= threshold).sum()) // IMAGES,
            node_ms=ours,
            call_ms=time_on_host(call, 0.1).median,
            torchvision_ms=theirs,
            ratio=theirs / ours,
            agrees=agrees,
        )
        report.show(report.rows[-1:])
    return 0 if all(row["agrees"] for row in report.rows) else 1


if __name__ == "__main__":
    sys.exit(main())
