"""`eval` gives what pycocotools gives."""

import copy
import json

import numpy as np
import pytest
from PIL import Image

import foveal

pytest.importorskip("pycocotools")
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

TYPES = {"boxes": "bbox", "masks": "segm", "keypoints": "keypoints"}
# In the order of COCOeval.stats.
STATS = ["map", "map50", "map75", "map_small", "map_medium", "map_large"]
STATS += ["mar_1", "mar_10", "mar", "mar_small", "mar_medium", "mar_large"]
KEYPOINT_STATS = [
    "map",
    "map50",
    "map75",
    "map_medium",
    "map_large",
    "mar",
    "mar50",
    "mar75",
    "mar_medium",
    "mar_large",
]
WIDTH, HEIGHT = 200, 150


def write(path, value):
    path.write_text(json.dumps(value))
    return path


def assert_as_pycocotools(scores, kind, truth, results, sigmas=None, tolerance=1e-9):
    known = COCO()
    known.dataset = copy.deepcopy(truth)
    known.createIndex()
    peer = COCOeval(known, known.loadRes(copy.deepcopy(results)), TYPES[kind])
    if sigmas is not None:
        peer.params.kpt_oks_sigmas = np.array(sigmas)
    peer.evaluate()
    peer.accumulate()
    whole = peer.eval

    def check(ours, index):
        precision, recall = whole["precision"][:, :, index], whole["recall"][:, index]
        peer.eval = {"precision": precision, "recall": recall}
        peer.summarize()
        names = KEYPOINT_STATS if kind == "keypoints" else STATS
        got = [-1 if ours[name] is None else ours[name] for name in names]
        np.testing.assert_allclose(got, peer.stats, rtol=0, atol=tolerance)

    check(scores[kind], slice(None))
    assert [row["id"] for row in scores[kind]["classes"]] == peer.params.catIds
    for index, row in enumerate(scores[kind]["classes"]):
        check(row, slice(index, index + 1))
        curve = whole["precision"][0, :, index, 0, -1]
        np.testing.assert_allclose(row.get("precision", [-1] * 101), curve, rtol=0, atol=tolerance)


def outline(random, box):
    """One or two polygons in and around the box, which may cross themselves."""
    x, y, width, height = box
    parts = []
    for _ in range(random.integers(1, 3)):
        turns = np.sort(random.uniform(0, 2 * np.pi, random.integers(3, 12)))
        corners = np.stack([np.cos(turns), np.sin(turns)], 1) * random.uniform(0.3, 0.7)
        corners += random.normal(0.5, 0.05, corners.shape)
        parts.append(
            (corners * [width, height] + [x, y]).round(random.integers(3)).ravel().tolist()
        )
    return parts


def compressed(polygons):
    rle = coco_mask.merge(coco_mask.frPyObjects(polygons, HEIGHT, WIDTH))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def plain(polygons):
    pixels = coco_mask.decode(compressed(polygons)).ravel("F")
    changes = np.flatnonzero(np.diff(pixels, prepend=0))
    counts = np.diff(changes, prepend=0, append=pixels.size)
    return {"size": [HEIGHT, WIDTH], "counts": counts.tolist()}


def random_dataset(seed):
    """Boxes lie on a grid and scores are rounded, so that overlaps and scores tie."""
    random = np.random.default_rng(seed)
    ids = random.permutation(30)[:12].tolist()
    ids = [str(own) for own in ids] if seed % 3 == 2 else ids
    truth = {
        "annotations": [],
        "images": [{"id": own, "width": WIDTH, "height": HEIGHT} for own in ids],
        "categories": [{"id": own, "name": f"kind {own}"} for own in (7, 2, 40, 9, 11)],
    }
    results = []

    def new_box():
        sides = random.choice([8, 16, 32, 40, 96, 120], 2).tolist()
        return [*(random.integers(-2, 18, 2) * 8).tolist(), *sides]

    def detect(image, category, box, polygons, points, error):
        shift = (random.integers(-error, error + 1, 4) * 2).tolist()
        moved = [(np.reshape(part, (-1, 2)) + shift[:2]).ravel().tolist() for part in polygons]
        found = {"image_id": image, "category_id": category, "score": round(random.random(), 1)}
        found["bbox"] = np.add(box, shift).tolist()
        found["segmentation"] = compressed(moved)
        found["keypoints"] = (points + random.normal(0, 2 * error, points.shape)).ravel().tolist()
        results.append(found)

    def new_points(box):
        seen = random.integers(0, 3, (17, 1)) * (random.random() > 0.15)
        return np.hstack([random.random((17, 2)) * box[2:] + box[:2], seen])

    # The last image has no truth, the category 9 no truth, and 11 no detection.
    for image in ids[:-1]:
        box = new_box()
        for _ in range(random.integers(12)):
            box = box if random.random() < 0.3 else new_box()
            polygons, points = outline(random, box), new_points(box)
            category, crowd = int(random.choice([7, 7, 2, 40, 11])), int(random.random() < 0.15)
            forms = [plain, compressed] if crowd else [list, list, compressed]
            truth["annotations"].append(
                {
                    "id": len(truth["annotations"]) + 1,
                    "image_id": image,
                    "category_id": category,
                    "bbox": box,
                    "area": random.choice([32**2, 96**2, box[2] * box[3], box[2] * box[3] * 0.6]),
                    "iscrowd": crowd,
                    "ignore": int(random.random() < 0.2),
                    "segmentation": random.choice(forms)(polygons),
                    "keypoints": points.ravel().tolist(),
                    "num_keypoints": int(np.count_nonzero(points[:, 2])),
                }
            )
            for _ in range(0 if category == 11 else random.integers(4)):
                detect(image, category, box, polygons, points, random.integers(3))
    # More than count in one image and class, and a category that the truth lacks.
    strays = [(ids[0], 7)] * 110 + [(image, kind) for image in ids for kind in (2, 9, 55)]
    for image, category in strays:
        box = new_box()
        detect(image, category, box, outline(random, box), new_points(box), 1)
    random.shuffle(results)
    return truth, results


@pytest.mark.parametrize("seed", range(6))
def test_random_datasets(tmp_path, seed):
    truth, results = random_dataset(seed)
    scores = foveal.evaluate(write(tmp_path / "r.json", results), write(tmp_path / "t.json", truth))
    assert scores["map"] == scores["boxes"]["map"]
    for kind in TYPES:
        assert 0.02 < scores[kind]["map"] < 0.9
        assert_as_pycocotools(scores, kind, truth, results)


@pytest.mark.parametrize(("kind", "key"), [("masks", "segmentation"), ("keypoints", "keypoints")])
def test_without_a_box_a_results_size_is_that_of_its_mask_or_points(tmp_path, kind, key):
    truth, results = random_dataset(7)
    results = [{k: row[k] for k in ("image_id", "category_id", "score", key)} for row in results]
    sigmas = np.linspace(0.03, 0.2, 17).tolist()
    files = write(tmp_path / "r.json", results), write(tmp_path / "t.json", truth)
    scores = foveal.evaluate(*files, sigmas=sigmas)
    assert "boxes" not in scores
    assert_as_pycocotools(scores, kind, truth, results, sigmas)


def test_polygons_have_pycocotools_pixels(tmp_path):
    """Each mask has under 20 pixels, so one that differs brings its IoU under 0.95."""
    random = np.random.default_rng(0)
    truth = {"images": [], "annotations": [], "categories": [{"id": 1}]}
    results = []
    for image in range(1, 3000):
        reach = random.choice([2, 8, 300])
        corners = random.uniform(-reach, reach + 4, (random.integers(3, 7), 2))
        corners = corners.round(random.integers(3)).repeat(random.integers(1, 3), 0)
        rle = coco_mask.frPyObjects([corners.ravel().tolist()], 3, 6)[0]
        if coco_mask.area(rle) == 0:
            continue
        shared = {"image_id": image, "category_id": 1, "bbox": [0, 0, 1, 1]}
        truth["images"].append({"id": image, "width": 6, "height": 3})
        truth["annotations"].append({**shared, "segmentation": [corners.ravel().tolist()]})
        mask = {"size": [3, 6], "counts": rle["counts"].decode()}
        results.append({**shared, "segmentation": mask, "score": 1})
    scores = foveal.evaluate(write(tmp_path / "r.json", results), write(tmp_path / "t.json", truth))
    assert len(results) > 1000
    assert scores["masks"]["mar"] == 1


@pytest.mark.parametrize("kind", ["boxes", "masks", "keypoints"])
def test_an_ultralytics_dataset_scores_as_its_coco_form(tmp_path, kind):
    truth, results = random_dataset(1)
    truth["categories"].sort(key=lambda category: category["id"])
    index = {category["id"]: i for i, category in enumerate(truth["categories"])}
    results = [row for row in results if row["category_id"] in index]
    for row in truth["annotations"] + results:
        row["category_id"] = index[row["category_id"]]
    truth["categories"] = [{"id": i} for i in range(5)]
    size = np.array([WIDTH, HEIGHT])
    lines = {image["id"]: [] for image in truth["images"]}
    random = np.random.default_rng(0)
    for row in truth["annotations"]:
        # Fractions are rounded, so no overlap or area may lie on a threshold.
        box = row["bbox"] + random.uniform(0, 0.5, 4)
        numbers = [*(box[:2] + box[2:] / 2) / size, *box[2:] / size]
        row.update(iscrowd=0, bbox=box.tolist(), area=box[2] * box[3])
        if kind == "keypoints":
            points = np.reshape(row["keypoints"], (17, 3)).clip(0, [WIDTH, HEIGHT, 2])
            numbers += (points / [*size, 1]).ravel().tolist()
            row.update(keypoints=points.ravel().tolist(), area=0.53 * row["area"])
        if kind == "masks":
            corners = (box[:2] + box[2:] * [[0, 0], [1, 0.1], [0.9, 1], [0.1, 0.8]]).clip(0, size)
            numbers = (corners / size).ravel().tolist()
            row["segmentation"] = [corners.ravel().tolist()]
            row["area"] = int(coco_mask.area(compressed(row["segmentation"])))
        lines[row["image_id"]].append(" ".join(map(str, [row["category_id"], *numbers])))
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for image, own in lines.items():
        Image.new("L", (WIDTH, HEIGHT)).save(tmp_path / f"images/{image:04}.png")
        (tmp_path / f"labels/{image:04}.txt").write_text("\n".join(own))
    shape = "kpt_shape: [17, 3]" if kind == "keypoints" else ""
    (tmp_path / "data.yaml").write_text(f"val: images\nnc: 5\n{shape}")

    scores = foveal.evaluate(write(tmp_path / "r.json", results), tmp_path / "data.yaml")
    assert scores[kind]["map50"] > 0.01
    assert_as_pycocotools(scores, kind, truth, results)


def test_a_real_detector(corpus, cli, tmp_path):
    model, photos = corpus / "models/detect/yolox_nano.onnx", corpus / "images/coco"
    truth = json.loads((photos / "instances.json").read_text())
    done = cli(
        "eval", model, photos, "--truth", photos / "instances.json", "--json", "--device=cpu"
    )
    assert done.returncode == 0, done.stderr
    scores = json.loads(done.stdout)
    assert scores["class_matching"] == "as COCO's 80 classes, from 0"

    ids = [category["id"] for category in truth["categories"]]
    results = []
    for frame in foveal.Detector(model, conf=0.001, device="cpu").stream(photos):
        found = frame.result
        image = int(frame.source[-16:-4])
        for (x1, y1, x2, y2), score, kind in zip(
            found.boxes.tolist(), found.scores.tolist(), found.classes
        ):
            box = [x1, y1, x2 - x1, y2 - y1]
            results.append(
                {"image_id": image, "category_id": ids[kind], "bbox": box, "score": score}
            )
    assert scores["map50"] > 0.5
    assert_as_pycocotools(scores, "boxes", truth, results)


@pytest.mark.parametrize(
    ("kind", "model"),
    [("masks", "segment/yolov8n_seg_int8"), ("keypoints", "pose/yolo11n_pose_qdq")],
)
def test_real_masks_and_keypoints(corpus, tmp_path, kind, model):
    """The truth is model-labelled: the confident detections, moved by a few pixels."""
    model, photos = corpus / f"models/{model}.onnx", corpus / "images/coco"
    detector = foveal.Detector(model, conf=0.001, device="cpu")
    categories = [{"id": own + 1, "name": name} for own, name in enumerate(detector.labels)]
    truth, results = {"images": [], "annotations": [], "categories": categories}, []
    for image, path in enumerate(sorted(photos.glob("*.jpg"))[:6]):
        picture = foveal.read_image(path)
        height, width, _ = picture.shape
        truth["images"].append(
            {"id": image, "file_name": path.name, "width": width, "height": height}
        )
        found = detector(picture)
        shapes = found.rles if kind == "masks" else found.keypoints.reshape(-1, 51).tolist()
        key = "segmentation" if kind == "masks" else "keypoints"
        for (x1, y1, x2, y2), score, own, shape in zip(
            found.boxes.tolist(), found.scores.tolist(), found.classes.tolist(), shapes
        ):
            row = {"image_id": image, "category_id": own + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            results.append({**row, key: shape, "score": score})
            if score < 0.25:
                continue
            if kind == "masks":
                moved = coco_mask.encode(np.asfortranarray(np.roll(coco_mask.decode(shape), 4, 1)))
                row[key] = {"size": moved["size"], "counts": moved["counts"].decode()}
            else:
                row.update(keypoints=np.add(shape, [6, 0, 1] * 17).tolist(), num_keypoints=17)
            row.update(id=len(results), iscrowd=0, area=(x2 - x1) * (y2 - y1) / 2)
            truth["annotations"].append(row)

    scores = foveal.evaluate(model, photos, truth=write(tmp_path / "t.json", truth), device="cpu")
    assert 0.2 < scores[kind]["map"] < 0.99
    assert_as_pycocotools(scores, kind, truth, results)
    assert_as_pycocotools(scores, "boxes", truth, results)
