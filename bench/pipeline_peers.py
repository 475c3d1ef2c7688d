"""Python pipelines from 640x480 JPEG files to JSON lines, with YOLOv8's thresholds."""

import json
import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
import torch
from harness import capture
from peers import for_device
from torch import Tensor, nn
from torchvision.io import ImageReadMode, decode_jpeg

CONF, IOU, MAX_DET = 0.25, 0.7, 300
BATCH = 32
# The letterbox of a 640x480 photo only adds this many rows above and below.
PAD = 80


def json_line(file: Path, rows: Iterable[Any]) -> str:
    """Each row is x1, y1, x2, y2, score and class."""
    found = [
        {"box": [round(x, 2) for x in row[:4]], "score": round(row[4], 5), "class": int(row[5])}
        for row in rows
    ]
    return (
        json.dumps({"source": str(file), "width": 640, "height": 480, "detections": found}) + "\n"
    )


def best_candidates(head: Tensor) -> Tensor:
    """[B,84,N] to each image's MAX_DET best rows, with shapes that a CUDA graph can hold."""
    scores, classes = head[:, 4:].max(1)
    scores, best = scores.float().topk(MAX_DET)
    boxes = head[:, :4].float().gather(2, best[:, None].expand(-1, 4, -1)).transpose(1, 2)
    corners = torch.cat(
        [boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], 2
    )
    return torch.cat([corners, scores[..., None], classes.gather(1, best)[..., None].float()], 2)


class TorchPipeline:
    """torchvision's batched nvJPEG, a compiled network in a CUDA graph, and one NMS a batch.

    Threads read and decode ahead, and a batch is written while the next one runs.
    """

    def __init__(self, network: nn.Module, device: str = "cuda") -> None:
        self.device = device
        self.pixels = torch.zeros(BATCH, 3, 480, 640, dtype=torch.uint8, device=device)
        model = for_device(network, device)
        dtype = next(model.parameters()).dtype

        def forward(pixels: Tensor) -> Tensor:
            canvas = nn.functional.pad(pixels.to(dtype), (0, 0, PAD, PAD), value=114) / 255
            return best_candidates(model(canvas.contiguous(memory_format=torch.channels_last)))

        torch.backends.cudnn.benchmark = True
        compiled = torch.compile(forward, dynamic=False)
        self.forward = capture(lambda: compiled(self.pixels))
        self.nms = import_module("torchvision.ops").nms
        self.side = torch.cuda.Stream()

    def decode(self, files: list[Path]) -> Tensor:
        data = [torch.from_numpy(np.fromfile(file, np.uint8)) for file in files]
        with torch.cuda.stream(torch.cuda.Stream()):
            images = torch.stack(decode_jpeg(data, ImageReadMode.RGB, device=self.device))
            torch.cuda.current_stream().synchronize()
        return images

    def finish(self, files: list[Path], rows: Tensor, done: Any) -> str:
        with torch.cuda.stream(self.side):
            self.side.wait_event(done)
            image, slot = (rows[: len(files), :, 4] > CONF).nonzero(as_tuple=True)
            rows = rows[image, slot]
            # Moving each image along x and each class along y makes one NMS serve them all.
            shift = torch.stack([image.float(), rows[:, 5]], 1).repeat(1, 2) * 2048
            keep = self.nms(rows[:, :4] + shift, rows[:, 4], IOU)
            kept = torch.cat([rows, image[:, None].float()], 1)[keep].cpu().numpy()
        kept[:, 0:4:2] = kept[:, 0:4:2].clip(0, 640)
        kept[:, 1:4:2] = (kept[:, 1:4:2] - PAD).clip(0, 480)
        by_image: list[list[Any]] = [[] for _ in files]
        for row in kept.tolist():
            by_image[int(row[6])].append(row)
        return "".join(map(json_line, files, by_image))

    def __call__(self, files: list[Path], output: Path) -> None:
        waiting = deque(files[i : i + BATCH] for i in range(0, len(files), BATCH))
        decoding: deque[tuple[list[Path], Future[Tensor]]] = deque()
        previous = None
        with ThreadPoolExecutor(2) as pool, output.open("w") as lines:
            while waiting or decoding:
                while waiting and len(decoding) < 4:
                    batch = waiting.popleft()
                    decoding.append((batch, pool.submit(self.decode, batch)))
                batch, future = decoding.popleft()
                images = future.result()
                images.record_stream(torch.cuda.current_stream())
                self.pixels[: len(batch)].copy_(images)
                current = (
                    batch,
                    self.forward().clone(),
                    torch.cuda.current_stream().record_event(),
                )
                if previous:
                    lines.write(self.finish(*previous))
                previous = current
            if previous:
                lines.write(self.finish(*previous))


class OrtLoop:
    """The usual loop: read, letterbox, run on all cores, NMS, write."""

    def __init__(self, model: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def detect(self, file: Path) -> list[Any]:
        photo: Any = cv2.imread(str(file))
        canvas = cv2.copyMakeBorder(photo, PAD, PAD, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
        feeds = {
            self.session.get_inputs()[0].name: cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True)
        }
        head = self.session.run(None, feeds)[0][0]
        head = head[:, head[4:].max(0) > CONF]
        scores, classes = head[4:].max(0), head[4:].argmax(0)
        boxes = np.concatenate([head[:2] - head[2:4] / 2, head[2:4]]).T
        keep = np.asarray(cv2.dnn.NMSBoxesBatched(boxes, scores, classes, CONF, IOU), int)[:MAX_DET]
        boxes[:, 1] -= PAD
        boxes[:, 2:] += boxes[:, :2]
        return list(
            np.column_stack([boxes.clip(0, [640, 480] * 2), scores, classes])[keep].tolist()
        )

    def __call__(self, files: list[Path], output: Path) -> None:
        with output.open("w") as lines:
            lines.writelines(json_line(file, self.detect(file)) for file in files)


def ultralytics(network: nn.Module) -> Callable[[list[Path], Path], None]:
    """`YOLO.predict` in fp16 and batches of 32, with the same weights."""
    os.environ["YOLO_OFFLINE"] = "true"
    model = import_module("ultralytics").YOLO("yolov8n.yaml")
    model.model.fuse(verbose=False).eval()
    missing = model.model.load_state_dict(network.state_dict(), strict=False).missing_keys
    if any("dfl" not in name for name in missing):
        raise ValueError(f"the weights lack {missing}")

    def run(files: list[Path], output: Path) -> None:
        listing = output.with_suffix(".txt")
        listing.write_text("\n".join(map(str, files)))
        options = {"conf": CONF, "iou": IOU, "batch": BATCH, "half": True, "verbose": False}
        with output.open("w") as lines:
            for result in model.predict(str(listing), stream=True, rect=False, **options):
                lines.write(json_line(result.path, result.boxes.data.tolist()))

    return run
