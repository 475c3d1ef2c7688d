"""Tracks the people in a video with BoxMOT, with foveal as its detector and appearance model.

pip install "boxmot==25.0.*"
python examples/boxmot_tracking.py yolox_nano.onnx osnet_x0_25_msmt17.onnx people.mp4
"""

import argparse
import itertools

import cv2
import numpy as np
from boxmot import BotSort

import foveal

PERSON = 0


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints frame, id, x1, y1, x2, y2 for each track.")
    for name in ("detector", "reid", "video"):
        parser.add_argument(name)
    arguments = parser.parse_args()

    detector = foveal.Detector(arguments.detector)
    tracker = BotSort(reid_model=foveal.Embedder(arguments.reid))

    video = cv2.VideoCapture(arguments.video)
    if not video.isOpened():
        parser.error(f"cannot open {arguments.video}")
    for number in itertools.count():
        more, frame = video.read()
        if not more:
            break
        found = detector(frame, channel_order="bgr")
        rows = np.column_stack([found.boxes, found.scores, found.classes]).astype(np.float32)
        for x1, y1, x2, y2, identity, *_ in tracker.update(rows[found.classes == PERSON], frame):
            print(f"{number},{identity:.0f},{x1:.1f},{y1:.1f},{x2:.1f},{y2:.1f}")


if __name__ == "__main__":
    main()
