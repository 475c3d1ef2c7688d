"""Non-maximum suppression, as plainly as NumPy allows, in float32."""

import numpy as np


def from_centre(boxes):
    half = boxes[..., 2:] * np.float32(0.5)
    return np.concatenate([boxes[..., :2] - half, boxes[..., :2] + half], -1)


def ordered(boxes):
    first, second = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)


def overlaps(box, others):
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    both = sides.clip(0).prod(1)
    either = (others[:, 2:] - others[:, :2]).prod(1) + (box[2:] - box[:2]).prod() - both
    return np.divide(both, either, out=np.zeros_like(both), where=either > 0)


def greedy(boxes, scores, groups, iou, limit, cap, inclusive=False):
    """The indices that survive, best first. A tie goes to the lower index."""
    left = np.argsort(-scores, kind="stable")[:cap]
    boxes, kept = ordered(boxes), []
    while len(left) and len(kept) < limit:
        best, left = left[0], left[1:]
        kept.append(best)
        amounts = overlaps(boxes[best], boxes[left])
        beaten = amounts >= np.float32(iou) if inclusive else amounts > np.float32(iou)
        left = left[~(beaten & (groups[left] == groups[best]))]
    return np.array(kept, int)


def efficient_nms(
    boxes,
    scores,
    anchors=None,
    *,
    score_threshold=0.5,
    iou_threshold=0.5,
    max_output_boxes=100,
    background_class=-1,
    score_activation=0,
    box_coding=0,
    class_agnostic=0,
):
    """The plugin's four outputs, with floats as float32."""
    images, rows, classes = scores.shape[:3]
    scores = scores.reshape(images, rows, classes).astype(np.float32)
    boxes = boxes.astype(np.float32) if boxes.ndim == 4 else np.float32(boxes[:, :, None])
    if anchors is not None:
        anchors = anchors.astype(np.float32)[:, :, None]
        if box_coding:
            centre = boxes[..., :2] * anchors[..., 2:] + anchors[..., :2]
            boxes = np.concatenate([centre, anchors[..., 2:] * np.exp(boxes[..., 2:])], -1)
        else:
            boxes = ordered(boxes) + ordered(anchors)
    boxes = np.broadcast_to(from_centre(boxes) if box_coding else boxes, (*scores.shape, 4))
    least = np.log(score_threshold / (1 - score_threshold)) if score_activation else score_threshold

    count = np.zeros((images, 1), np.int32)
    out_boxes = np.zeros((images, max_output_boxes, 4), np.float32)
    out_scores = np.zeros((images, max_output_boxes), np.float32)
    out_classes = np.zeros((images, max_output_boxes), np.int32)
    for image in range(images):
        passed = (scores[image] >= np.float32(least)) & (np.arange(classes) != background_class)
        kinds, found, values = np.nonzero(passed)[1], boxes[image][passed], scores[image][passed]
        groups = kinds * (not class_agnostic)
        kept = greedy(found, values, groups, iou_threshold, max_output_boxes, 5000, inclusive=True)
        if score_activation:
            values = 1 / (1 + np.exp(-values))
        count[image] = size = len(kept)
        out_boxes[image, :size], out_scores[image, :size] = found[kept], values[kept]
        out_classes[image, :size] = kinds[kept]
    return count, out_boxes, out_scores, out_classes


def random_boxes(rng, shape, extent=200, largest=80):
    """Centres and sizes, dense enough to overlap."""
    centres, sizes = rng.uniform(0, extent, (*shape, 2)), rng.uniform(4, largest, (*shape, 2))
    return np.concatenate([centres, sizes], -1).astype(np.float32)
