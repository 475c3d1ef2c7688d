"""The corpus's photos as a network's input."""

import cv2
import numpy as np

SCENES = ["coco/000000000785.jpg", "coco/000000001000.jpg"]
IMAGENET = {"mean": (123.7, 116.3, 103.5), "deviation": (58.4, 57.1, 57.4)}


def load_photo(corpus, source, height, width, mean=0, deviation=255, bgr=False):
    name, part = source if isinstance(source, tuple) else (source, np.s_[:])
    pixels = cv2.resize(cv2.imread(str(corpus / "images" / name))[part], (width, height))
    values = ((pixels if bgr else pixels[..., ::-1]) - np.array(mean, "f")) / np.array(
        deviation, "f"
    )
    return np.ascontiguousarray(values.transpose(2, 0, 1)[None], np.float32)
