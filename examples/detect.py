"""Prints what a detector finds: python detect.py MODEL PHOTO..."""

import sys

import foveal

model, *photos = sys.argv[1:]
detector = foveal.Detector(model, conf=0.5)
labels = detector.labels

for photo, found in zip(photos, detector(photos)):
    for box, score, index in zip(found.boxes, found.scores, found.classes):
        print(f"{photo}: {labels[index] if labels else index} {score:.2f} at {box.round()}")
