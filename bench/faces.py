"""Faces a second through the whole face pipeline, from host images to results on the host."""

import argparse
import functools
import json
import tempfile
from pathlib import Path

import cv2
import numpy as np
from harness import Report, corpus, time_on_host
from numpy.typing import NDArray

import foveal

STAGES = {
    "detection": "yunet_n_dynamic",
    "landmarks": "pfld_106_lite",
    "quality": "face_quality",
    "recognition": "mobilefacenet",
    "attributes": "ssrnet_age",
    "mask": "ultraface_mask_640",
}
TILE = 160


def corpus_pack(folder: Path) -> Path:
    paths = {stage: corpus().resolve() / f"models/face/{n}.onnx" for stage, n in STAGES.items()}
    tables = (f"[{stage}]\nmodel = {json.dumps(str(path))}\n" for stage, path in paths.items())
    (folder / "pack.toml").write_text("".join(tables))
    return folder


def crowd(photo: NDArray[np.uint8], faces: int) -> NDArray[np.uint8]:
    """A 1280x640 picture with `faces` copies of a portrait."""
    side = min(photo.shape[:2])
    tile = cv2.resize(photo[:side, :side], (TILE, TILE), interpolation=cv2.INTER_AREA)
    picture = np.full((4 * TILE, 8 * TILE, 3), 128, np.uint8)
    for index in range(faces):
        top, left = (TILE * place for place in divmod(index, 8))
        picture[top : top + TILE, left : left + TILE] = tile
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--pack", type=Path, help="default: the test corpus's six models")
    add("--photo", type=Path, default=corpus() / "images/faces/obama_1.jpg", help="a portrait")
    add("--images", nargs="+", type=int, default=[1, 32], help="images in one call")
    add("--max-batch", type=int, default=32, help="for every stage")
    add("--out", type=Path, default=Path("build/bench"))
    add("--device", default="cuda")
    add("--effort", default="normal")
    arguments = parser.parse_args()

    options = {name: getattr(arguments, name) for name in ("device", "effort", "max_batch")}
    with tempfile.TemporaryDirectory() as folder:
        pipeline = foveal.FacePipeline(arguments.pack or corpus_pack(Path(folder)), **options)
    photo = foveal.read_image(arguments.photo)
    report = Report(arguments.out / "faces.json")
    for faces in (1, 32):
        for count in arguments.images:
            images = [crowd(photo, faces) for _ in range(count)]
            found = {len(result) for result in pipeline(images)}
            if found != {faces}:
                raise SystemExit(f"{arguments.photo}: expected {faces} faces, found {found}")
            ms = time_on_host(functools.partial(pipeline, images), seconds=0.4).median
            sizes = {"faces an image": faces, "images a call": count}
            report.add(**sizes, ms=ms, **{"faces a second": faces * count / ms * 1e3})
    print("Stages:", ", ".join(pipeline.stages))
    report.show()


if __name__ == "__main__":
    main()
