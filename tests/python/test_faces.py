import itertools
import json
import shutil

import cv2
import numpy as np
import pytest
from agreement import assert_agrees
from onnx import helper
from people import (
    MEAN,
    STD,
    aligned_face,
    infer,
    linear_model,
    mirror_model,
    save_model,
    scrfd_faces,
    square_crop,
    unit,
    yunet_faces,
)

import foveal

MODELS = {
    "detection": "yunet_n_dynamic",
    "landmarks": "pfld_106_lite",
    "quality": "face_quality",
    "recognition": "mobilefacenet",
    "attributes": "ssrnet_age",
    "mask": "ultraface_mask_640",
}
PHOTOS = ["obama_1", "obama_2", "biden_1", "biden_2", "two_people"]


def write_pack(folder, **tables):
    """A stage's table is its model's path, or that and more lines."""
    lines = []
    for stage, table in tables.items():
        model, *rest = table if isinstance(table, tuple) else (table,)
        lines += [f"[{stage}]", f"model = {json.dumps(str(model))}", *rest]
    (folder / "pack.toml").write_text("\n".join(lines))
    return folder


def rows_of(faces):
    return np.array([[*face.box, face.score, *face.points.ravel()] for face in faces])


@pytest.fixture(scope="module")
def models(corpus):
    return {stage: corpus / f"models/face/{name}.onnx" for stage, name in MODELS.items()}


@pytest.fixture(scope="module")
def layout(models, tmp_path_factory):
    """All six stages in the common layout, with no recipe given."""
    folder = tmp_path_factory.mktemp("models")
    for stage, model in models.items():
        place = folder / "small" if stage == "mask" else folder / stage / "small"
        place.mkdir(parents=True)
        shutil.copy(model, place / f"{stage}.onnx")
    return folder


@pytest.fixture(scope="module")
def photos(corpus):
    return {name: foveal.read_image(corpus / f"images/faces/{name}.jpg") for name in PHOTOS}


@pytest.fixture(scope="module")
def pipeline(layout, device):
    return foveal.FacePipeline(layout, device=device, effort="quick")


@pytest.fixture(scope="module")
def found(pipeline, photos):
    return dict(zip(photos, pipeline(list(photos.values())), strict=True))


def test_the_corpus_figures(pipeline, found):
    assert pipeline.stages == list(MODELS)
    assert [len(faces) for faces in found.values()] == [1, 1, 1, 1, 2]
    face = {name: faces[0] for name, faces in found.items()}
    assert face["obama_1"].score == pytest.approx(0.95, abs=0.01)
    np.testing.assert_allclose(face["obama_1"].box, [263, 62, 424, 298], atol=1)
    assert face["obama_1"].vector @ face["obama_2"].vector == pytest.approx(0.70, abs=0.01)
    assert face["biden_1"].vector @ face["biden_2"].vector == pytest.approx(0.53, abs=0.01)
    for one, other in itertools.product(PHOTOS[:2], PHOTOS[2:4]):
        assert face[one].vector @ face[other].vector < 0.145
    assert face["biden_1"].quality == pytest.approx(0.87, abs=0.02)
    assert face["obama_1"].quality == pytest.approx(0.47, abs=0.02)
    assert all(0 <= each.mask < 0.04 for faces in found.values() for each in faces)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_each_stage_agrees_with_opencv_and_onnx_runtime(layout, models, photos, device, precision):
    if device == "cpu" and precision == "fp16":
        pytest.skip("the CPU computes in fp32")
    rgb = photos["two_people"]
    faces = foveal.FacePipeline(layout, device=device, precision=precision, effort="quick")(rgb)
    want = yunet_faces(models["detection"], rgb[..., ::-1])
    by_x = sorted(faces, key=lambda face: face.box[0])
    assert_agrees(rows_of(by_x), np.float32(want[want[:, 0].argsort()]), precision)
    for face in faces:
        aligned = (aligned_face(rgb, face.points) - 127.5) / 127.5
        assert face.vector @ unit(infer(models["recognition"], aligned)[0][0]) >= 0.999
        assert face.quality == pytest.approx(infer(models["quality"], aligned)[0].mean(), abs=0.01)
        crop, left, top, side = square_crop(rgb[..., ::-1], face.box, 1.1, 112)
        landmarks = infer(models["landmarks"], crop / 255)[1].reshape(106, 2) * side
        assert_agrees(face.landmarks - np.float32([left, top]), landmarks, precision)
        crop = square_crop(rgb[..., ::-1], face.box, 1.4, 64)[0]
        age = infer(models["attributes"], (crop / 255 - MEAN) / STD)[0]
        assert_agrees(np.float32([face.attributes["age"]]), age, precision)


def test_scrfd(corpus, photos, tmp_path, device):
    model = corpus / "models/face/scrfd_500m_kps.onnx"
    pack = write_pack(tmp_path, detection=model)
    images = [photos["obama_1"], photos["two_people"]]
    results = foveal.FacePipeline(pack, device=device, precision="fp32", effort="quick")(images)
    for image, faces in zip(images, results, strict=True):
        np.testing.assert_allclose(rows_of(faces), scrfd_faces(model, image), atol=0.02)
    (face,) = foveal.FacePipeline(pack, device=device, effort="quick")(photos["obama_1"])
    np.testing.assert_allclose(face.box, [266, 59, 429, 300], atol=1.5)
    assert face.score == pytest.approx(0.8, abs=0.05)
    assert face.vector is face.landmarks is face.quality is face.attributes is face.mask is None


@pytest.mark.parametrize(
    ("name", "recipe"), [("yunet_n_dynamic", "yunet"), ("scrfd_500m_kps", "scrfd")]
)
def test_a_detector_takes_the_face_recipes(corpus, photos, tmp_path, name, recipe):
    model, photo = corpus / f"models/face/{name}.onnx", photos["two_people"]
    faces = foveal.FacePipeline(write_pack(tmp_path, detection=model), device="cpu")(photo)
    foveal.Detector(model, recipe=recipe, device="cpu").engine.save(tmp_path / "m.foveal")
    found = foveal.Detector(tmp_path / "m.foveal", device="cpu")(photo)
    assert len(faces) == 2
    np.testing.assert_array_equal(found.boxes, [face.box for face in faces])


def test_images_in_one_batch_do_not_mix(pipeline, photos):
    a, b = (cv2.resize(photos[name], (256, 320)) for name in ("obama_1", "biden_2"))
    images = [a, np.zeros_like(a), b, np.zeros_like(a), a]
    together = pipeline(images)
    assert [len(faces) for faces in together] == [1, 0, 1, 0, 1]
    assert pipeline([]) == pipeline(images[1]) == pipeline(np.zeros((1, 1, 3), np.uint8)) == []
    for index in (0, 2, 4):
        (alone,), (face,) = pipeline(images[index]), together[index]
        np.testing.assert_allclose(face.box, alone.box, atol=0.5)
        assert face.vector @ alone.vector > 0.995


def test_a_stream_finds_what_a_call_finds(pipeline, found, corpus, tmp_path):
    files = [corpus / f"images/faces/{name}.jpg" for name in PHOTOS]
    (tmp_path / "empty.jpg").touch()
    broken, *items = pipeline.stream([tmp_path / "empty.jpg", *files], decoder="cpu")
    assert broken.error
    for item, name in zip(items, PHOTOS, strict=True):
        np.testing.assert_allclose(rows_of(item.result), rows_of(found[name]), atol=0.5)


def test_two_hundred_faces(pipeline, photos, found):
    # With less margin, YuNet itself also sees faces in the seams.
    tiles = []
    for name in ("obama_1", "biden_2"):
        tiles.append(square_crop(photos[name], found[name][0].box, 1.8, 400)[0])
    tiles = [cv2.resize(tile, (80, 80), interpolation=cv2.INTER_AREA) for tile in tiles]
    faces = pipeline(np.tile(np.hstack(tiles), (10, 10, 1)))
    cells = [tuple(((face.box[:2] + face.box[2:]) // 160).astype(int)) for face in faces]
    assert sorted(cells) == list(itertools.product(range(20), range(10)))
    people = np.array([found["obama_1"][0].vector, found["biden_2"][0].vector])
    for face, (column, _) in zip(faces, cells, strict=True):
        assert (people @ face.vector).argmax() == column % 2
        assert face.landmarks.shape == (106, 2) and "age" in face.attributes


def test_the_command_matches_and_draws(cli, layout, corpus, tmp_path, device):
    (tmp_path / "known").mkdir()
    for name in ("obama_2", "biden_2"):
        shutil.copy(corpus / f"images/faces/{name}.jpg", tmp_path / "known")
    cv2.imwrite(tmp_path / "known/wall.png", np.zeros((64, 64, 3), np.uint8))
    photo = corpus / "images/faces/two_people.jpg"
    flags = ["--match", "known", "-o", "out", "--draw", "--device", device, "--effort", "quick"]
    result = cli("faces", layout, photo, "known/wall.png", *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "wall.png: is left out" in result.stderr
    first, second = map(json.loads, result.stdout.splitlines())
    assert second["faces"] == []
    faces = sorted(first["faces"], key=lambda face: face["box"][0])
    assert [face["match"]["source"] for face in faces] == ["known/obama_2.jpg", "known/biden_2.jpg"]
    change = cv2.absdiff(cv2.imread(tmp_path / "out/two_people.jpg"), cv2.imread(photo)).max(axis=2)
    for face in faces:
        assert face["match"]["cosine"] > 0.35 and face["mask"] < 0.5
        assert np.linalg.norm(face["vector"]) == pytest.approx(1, abs=1e-4)
        assert (
            len(face["landmarks"]) == 106 and face["quality"] > 0 and face["attributes"]["age"] > 0
        )
        assert np.median([change[int(y), int(x)] for x, y in face["landmarks"]]) > 30


# A stand-in for SCRFD on 32x32 that finds one tilted face, in the sixth cell of stride 8.
POINTS = np.float32([[0.5, 0.75], [1.5, 0.5], [1.125, 1.25], [0.75, 1.75], [1.625, 1.5]])


def fixed_detector(path, kinds=(1, 4, 10)):
    """The face's score rises with the image's brightness. Outputs are listed level by level."""
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], axes=[1, 2, 3]),
        helper.make_node("Reshape", ["mean", "column"], ["level"]),
    ]
    constants, outputs = {"column": np.int64([-1, 1, 1])}, {}
    for (stride, rows), columns in itertools.product([(8, 32), (16, 8), (32, 2)], kinds):
        name = f"y{columns}_{stride}"
        gain, bias = np.zeros((2, 1, rows, columns), np.float32)
        if rows == 32:
            gain[0, 10] = 0.5 * (columns == 1)
            bias[0, 10] = {1: 0.7, 4: [0, 0, 2, 2], 10: POINTS.ravel()}[columns]
        nodes.append(helper.make_node("Mul", ["level", f"{name}g"], [f"{name}m"]))
        nodes.append(helper.make_node("Add", [f"{name}m", f"{name}b"], [name]))
        constants |= {f"{name}g": gain, f"{name}b": bias}
        outputs[name] = ["n", rows, columns]
    return save_model(path, nodes, ["n", 3, 32, 32], outputs, **constants)


@pytest.fixture
def picture():
    coarse = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    return cv2.resize(coarse, (96, 96), interpolation=cv2.INTER_CUBIC)


@pytest.mark.emulated
def test_points_alignment_and_crop_stages(tmp_path, picture, device):
    weights = np.float32([[1, 0], [0, 2], [-1, 1]])
    pack = write_pack(
        tmp_path,
        detection=fixed_detector(tmp_path / "d.onnx"),
        landmarks=(linear_model(tmp_path / "l.onnx", weights * 0, [-1, 0.5]), 'units = "centred"'),
        recognition=(mirror_model(tmp_path / "r.onnx", 112, 112), "max_batch = 2"),
        attributes=(linear_model(tmp_path / "a.onnx", weights * 0, [3, 4]), 'labels = ["é", "b"]'),
        mask=linear_model(tmp_path / "m.onnx", weights, [0, 0]),
    )
    images = [picture, picture * 0, picture[::-1], picture[:, ::-1]]
    results = foveal.FacePipeline(pack, device=device, precision="fp32", effort="quick")(images)
    assert results.pop(1) == []
    for image, (face,) in zip(images[:1] + images[2:], results, strict=True):
        assert_agrees(face.box, np.float32([24, 24, 72, 72]))
        assert_agrees(face.points, (POINTS + 1) * 24)
        want = unit(aligned_face(image, face.points).transpose(2, 0, 1).ravel() - 127.5)
        assert face.vector @ want > 0.9999
        assert_agrees(face.landmarks, np.float32([[22, 22 + 53 * 0.75]]))
        assert face.attributes == {"é": 3, "b": 4}
        crop = (cv2.resize(image[24:72, 24:72].copy(), (8, 8)) / 255 - MEAN) / STD
        odds = np.exp(crop.mean(axis=(0, 1)) @ weights)
        assert face.mask == pytest.approx(odds[1] / odds.sum(), abs=1e-4)


def test_a_recipe_file_describes_a_face_detector(tmp_path, picture):
    model = fixed_detector(tmp_path / "d.onnx")
    (tmp_path / "mine.toml").write_text(
        """task = "detect"
        [output]
        layout = "per_level"
        boxes = "y4_{stride}"
        scores = "y1_{stride}"
        points = "y10_{stride}"
        strides = [8, 16, 32]
        anchors = 2
        coding = "grid_exp"
        """
    )

    def face(*lines):
        pack = write_pack(tmp_path, detection=(model, 'recipe = "mine.toml"', *lines))
        return foveal.FacePipeline(pack, device="cpu")(picture)[0]

    assert_agrees(face().box, np.float32(24 + 12 * np.exp(2) * np.array([-1, -1, 1, 1])))
    assert_agrees(face().points, (POINTS + 1) * 24)
    assert_agrees(face("output.clip = true").box, np.float32([0, 0, 96, 96]))
    with pytest.raises(foveal.InvalidInput, match='no output is called "cls_8"'):
        face('output.scores = "cls_{stride}"')


@pytest.mark.parametrize(
    ("bias", "ending", "setting", "want"),
    [
        ([0, np.log(3)], ["Softmax"], "", 0.75),
        ([0, np.log(3)], [], "mask_class = 0", 0.25),
        ([np.log(3)], [], "", 0.75),
        ([0.2], [], 'activation = "none"', 0.2),
        ([0.2], [], 'output.activation = "none"', 0.2),
    ],
)
def test_mask_classifiers(tmp_path, picture, bias, ending, setting, want):
    mask = linear_model(tmp_path / "m.onnx", np.zeros((3, len(bias))), bias, ending)
    pack = write_pack(tmp_path, detection=fixed_detector(tmp_path / "d.onnx"), mask=(mask, setting))
    assert foveal.FacePipeline(pack, device="cpu")(picture)[0].mask == pytest.approx(want)


def test_mask_class_chooses_a_detectors_class(models, photos, tmp_path):
    mask = (models["mask"], "mask_class = 1")
    pack = write_pack(tmp_path, detection=models["detection"], mask=mask)
    assert foveal.FacePipeline(pack, device="cpu")(photos["obama_1"])[0].mask > 0.96


def test_variants_and_overrides_in_the_common_layout(tmp_path, picture):
    for variant, value in (("fast", 0.25), ("good", 0.75)):
        fixed_detector(tmp_path / f"detection/{variant}/detection.onnx")
        linear_model(tmp_path / f"quality/{variant}/quality.onnx", np.zeros((3, 1)), [value])
    mirror_model(tmp_path / "recognition/good/recognition.onnx", 112, 112)

    def face(**options):
        return foveal.FacePipeline(tmp_path, device="cpu", **options)(picture)[0]

    with pytest.raises(foveal.InvalidInput, match="fast.*good.*choose one"):
        face()
    with pytest.raises(foveal.InvalidInput, match='no variant "best"'):
        face(variant="best")
    with pytest.raises(foveal.InvalidInput, match='no stage "age"'):
        face(variant="good", age_max_batch_size=2)
    assert face(variant="fast").quality == 0.25 and face(variant="fast").vector is None
    (tmp_path / "pack.toml").write_text('variant = "good"\nquality_max_batch_size = 2\n')
    assert face().quality == 0.75 and face().vector.min() < 0
    assert face(recognition_recipe="arcface-raw", detection_max_batch_size=8).vector.min() >= 0
    assert foveal.FacePipeline(tmp_path, device="cpu", conf=0.9)(picture) == []


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("", "no detection model"),
        ('[detection]\nmodel = "gone.onnx"', "gone.onnx"),
        ('[detection]\nmodel = "r.onnx"', "r.onnx.*not those of yunet or scrfd"),
        ('[detection]\nmodel = "d.onnx"\nmax_batch = 0', "pack.toml.*max_batch"),
        ('[detection]\nmodel = "d.onnx"\nconfidence = 0.5', "pack.toml.*confidence"),
        ('[detection]\nmodel = "d.onnx"\n[recogniton]\nmodel = "r.onnx"', "pack.toml.*recogniton"),
        ('[detection]\nmodel = "d.onnx"\n[quality]\nmax_batch = 2', r"\[quality\] has no model"),
        ('[detection]\nmodel = "b.onnx"\n[recognition]\nmodel = "r.onnx"', "no face points"),
    ],
)
def test_a_wrong_pack_says_why(tmp_path, toml, cause):
    fixed_detector(tmp_path / "d.onnx")
    fixed_detector(tmp_path / "b.onnx", kinds=(1, 4))
    mirror_model(tmp_path / "r.onnx")
    (tmp_path / "pack.toml").write_text(toml)
    with pytest.raises(foveal.Error, match=cause):
        foveal.FacePipeline(tmp_path, device="cpu")
