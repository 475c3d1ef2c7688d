"""Masks, maps and rotated boxes in NumPy and OpenCV, and tiny models that give them."""

import math

import cv2
import numpy as np
from detector_models import Builder, write_recipe

import foveal

SIDE = 64
CELLS = 84


def predictor(folder, outputs, recipe, device="cpu", batch=1, **options):
    """A model of 64x64 that gives these arrays for any picture that has a white pixel."""
    model = Builder((batch, 3, SIDE, SIDE)).save(folder / "m.onnx", outputs)
    options = {
        "precision": "fp32",
        "effort": "quick",
    } | options
    return foveal.Predictor(model, recipe=write_recipe(folder, recipe), device=device, **options)


def raw_head(rows, cells=CELLS):
    """[1,columns,cells], whose first cells are `rows`."""
    head = np.zeros((1, cells, len(rows[0])), np.float32)
    head[0, : len(rows)] = rows
    return head.transpose(0, 2, 1)


def smooth_noise(*shape, seed=0):
    coarse = np.random.default_rng(seed).normal(size=(math.prod(shape[:-2]), 5, 5)).astype("f")
    planes = [cv2.resize(each, shape[:-3:-1], interpolation=cv2.INTER_CUBIC) for each in coarse]
    return np.reshape(planes, shape)


def letterbox_of(width, height):
    """Where the picture lies on the canvas: x, y, width, height."""
    ratio = SIDE / max(width, height)
    inner = [max(round(side * ratio), 1) for side in (width, height)]
    return (SIDE - inner[0]) // 2, (SIDE - inner[1]) // 2, *inner


def unletterboxed(plane, width, height):
    """Enlarges a plane until the padding splits no cell, cuts that off, and resizes the rest."""
    place = letterbox_of(width, height)
    unit = math.gcd(SIDE // len(plane), *place)
    x, y, w, h = (each // unit for each in place)
    fine = cv2.resize(plane, (SIDE // unit, SIDE // unit))
    return cv2.resize(fine[y : y + h, x : x + w], (width, height))


def inside(box, width, height):
    columns, rows = np.arange(width), np.arange(height)[:, None]
    return (columns >= box[0]) & (columns < box[2]) & (rows >= box[1]) & (rows < box[3])


def assert_mask(mask, values, threshold=0, where=True):
    """The mask is `values > threshold`, but for pixels that rounding decides."""
    __tracebackhide__ = True
    wrong = mask != ((values > threshold) & where)
    assert not (wrong & ((np.abs(values - threshold) > 1e-3) | ~np.bool_(where))).any()


def from_rle(rle):
    runs, number, bits = [], 0, 0
    for group in np.frombuffer(rle["counts"].encode(), np.uint8).tolist():
        number |= (group - 48 & 31) << bits
        bits += 5
        if group - 48 < 32:
            number -= (group - 48 & 16) << bits - 4
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = bits = 0
    assert 0 not in runs[1:]
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(rle["size"][::-1]).T


def prob_iou(a, b):
    """From the Bhattacharyya distance's definition, in float64."""

    def covariance(box):
        cos, sin = math.cos(box[4]), math.sin(box[4])
        turn = np.array([[cos, -sin], [sin, cos]])
        return turn @ np.diag(np.float64(box[2:4]) ** 2 / 12) @ turn.T

    mean, gap = (covariance(a) + covariance(b)) / 2, np.float64(a[:2]) - b[:2]
    spread = np.linalg.det(mean) / np.sqrt(np.linalg.det(covariance(a) @ covariance(b)))
    distance = gap @ np.linalg.solve(mean, gap) / 8 + math.log(spread) / 2
    return 1 - math.sqrt(max(1 - math.exp(-distance), 0))
