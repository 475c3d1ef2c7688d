"""Fresh Ultralytics exports of every task, against Ultralytics' own `predict` on the same file."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest

import foveal

pytest.importorskip("torch")
ultralytics = pytest.importorskip("ultralytics")
ultralytics_models = pytest.importorskip("ultralytics_models")

CONF = 0.1
LEAST_RESULTS = 50
SIZES = {"obb": 256, "classify": 128}
LIMITS = {"pixels": 1, "score": 0.002, "radians": 0.002, "1 - mask IoU": 0.02}


@pytest.fixture(scope="session")
def exported(corpus, tmp_path_factory):
    """FOVEAL_EXPORTS names a folder that keeps the exports between runs."""
    folder = Path(os.environ.get("FOVEAL_EXPORTS") or tmp_path_factory.mktemp("exports"))

    def export(task, form):
        path = folder / f"{task}_{form}.onnx"
        if not path.exists():
            model = ultralytics_models.trained(corpus, task)
            ultralytics_models.export(model, path, form, imgsz=SIZES.get(task, 320))
        return path

    return export


def pictures_for(corpus, task):
    """In BGR. Their sizes give padding of every remainder."""
    if task == "obb":
        sizes = [(400 + 7 * seed, 300 + 31 * (seed % 5)) for seed in range(8)]
        return [ultralytics_models.draw_shapes(1000 + w, w, h, 100)[0] for w, h in sizes]
    paths = sorted((corpus / "images/coco").glob("*.jpg"))
    if task == "pose":
        paths += sorted((corpus / "images/mot17_04").glob("*.jpg"))
        paths += sorted((corpus / "images/faces").glob("*.jpg"))
        paths += sorted((corpus / "images/reid").glob("*.jpg"))
    return [cv2.imread(str(path)) for path in paths]


def side_by_side(model, task, pictures, device):
    """Pairs of results: foveal's, in fp32 and with no recipe, and Ultralytics'."""
    ours = foveal.Predictor(model, device=device, precision="fp32", effort="quick")
    theirs = ultralytics.YOLO(model, task=task)
    thresholds = {"conf": CONF} if ours.task == "detect" else {}
    # For a dynamic export it would take 640, whatever the file says.
    settings = {"imgsz": SIZES.get(task, 320), "retina_masks": True, "device": "cpu"}
    for picture in pictures:
        (wanted,) = theirs(picture, verbose=False, **settings, **thresholds)
        yield ours(picture, channel_order="bgr", **thresholds), wanted


def differences(found, wanted):
    """The largest of each kind, between each of Ultralytics' detections and its twin."""
    rows = wanted.obb if wanted.obb is not None else wanted.boxes
    assert len(found) == len(rows)
    if len(found) == 0:
        return {}
    # Equal scores may come in either order.
    keys = np.column_stack([rows.xyxy, rows.conf * 1000, rows.cls * 1000])
    own = np.column_stack([found.boxes, found.scores * 1000, found.classes * 1000])
    twins = np.abs(keys[:, None] - own).max(2).argmin(1)
    assert len(set(twins)) == len(found)
    found = found[twins]
    np.testing.assert_array_equal(found.classes, rows.cls)

    pixels, scores = [found.boxes - rows.xyxy.numpy()], [found.scores - rows.conf.numpy()]
    worst = {}
    if wanted.obb is not None:
        gap = found.rotated - rows.xywhr.numpy()
        pixels.append(gap[:, :4])
        worst["radians"] = np.abs(gap[:, 4]).max()
    if wanted.keypoints is not None:
        gap = found.keypoints - wanted.keypoints.data.numpy()
        pixels.append(gap[..., :2])
        scores.append(gap[..., 2])
    if wanted.masks is not None:
        masks = wanted.masks.data.numpy() > 0
        overlap = (found.masks & masks).sum((1, 2)) / (found.masks | masks).sum((1, 2))
        worst["1 - mask IoU"] = 1 - overlap.min()
        for same, own, theirs in zip(overlap == 1, found.polygons, wanted.masks.xy):
            assert not same or np.array_equal(own, theirs)
    largest = [max(np.abs(gap).max() for gap in gaps) for gaps in (pixels, scores)]
    return worst | dict(zip(["pixels", "score"], largest))


@pytest.mark.parametrize("form", ultralytics_models.FORMS)
@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_detections_agree(corpus, exported, device, task, form):
    count, worst = 0, {}
    pictures = pictures_for(corpus, task)
    for found, wanted in side_by_side(exported(task, form), task, pictures, device):
        count += len(found)
        for name, gap in differences(found, wanted).items():
            worst[name] = max(worst.get(name, 0), float(gap))
        if count >= 2 * LEAST_RESULTS:
            break
    print(f"\n{task} {form}: {count} results, worst", {k: f"{v:.2g}" for k, v in worst.items()})
    assert count >= LEAST_RESULTS
    assert all(gap <= LIMITS[name] for name, gap in worst.items()), worst


@pytest.mark.parametrize("form", ["static", "dynamic"])
def test_classes_agree(corpus, exported, device, form):
    pictures = pictures_for(corpus, "classify")
    worst = 0
    for found, wanted in side_by_side(exported("classify", form), "classify", pictures, device):
        assert found.classes[0] == wanted.probs.top1
        scores = wanted.probs.data.numpy()
        gaps = [found.scores - scores[found.classes], found.scores - np.sort(scores)[:-6:-1]]
        worst = max(worst, np.abs(gaps).max())
    print(f"\nclassify {form}: {5 * len(pictures)} results, worst score {worst:.2g}")
    assert worst <= LIMITS["score"]


def test_semantic_maps_agree(corpus, exported, device):
    pictures = pictures_for(corpus, "semantic")[:8]
    for found, wanted in side_by_side(exported("semantic", "static"), "semantic", pictures, device):
        assert len(np.unique(found.map)) > 2
        assert (found.map == wanted.semantic_mask.data.numpy()).mean() >= 0.999


def test_depth_maps_agree(corpus, exported, device):
    pictures = pictures_for(corpus, "depth")[:4]
    for found, wanted in side_by_side(exported("depth", "static"), "depth", pictures, device):
        depth = wanted.depth.data.numpy()
        np.testing.assert_allclose(found.map, depth, atol=0.01 * np.ptp(depth))


@pytest.mark.parametrize("form", ["static", "nms", "end_to_end"])
@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_verify_passes(corpus, exported, cli, tmp_path, device, task, form):
    photo = tmp_path / "photo.png"
    cv2.imwrite(str(photo), pictures_for(corpus, task)[5])
    flags = "--device", device, "--precision", "fp32", "--effort", "quick"
    done = cli("verify", exported(task, form), photo, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
