import concurrent.futures

import cv2
import numpy as np
import pytest
from agreement import assert_agrees
from people import boxmot_crop, infer, linear_model, mirror_model, unit
from toys import write_model

import foveal

BAD_CROPS = np.float32(
    [[10, 10, 50, 90], [20, 20, 20, 60], [-30, -30, -5, -5], [150, 0, 200, 50], [5, np.nan, 40, 60]]
)


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    return mirror_model(tmp_path_factory.mktemp("reid") / "mirror.onnx")


@pytest.fixture(scope="module")
def frame():
    return np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8)


@pytest.fixture(scope="module")
def embedder(mirror, device):
    return foveal.Embedder(mirror, device=device, precision="fp32", effort="quick", max_batch=4)


def mirrored(frame, boxes, pad=False):
    crops = [boxmot_crop(frame, box, (8, 16), pad).transpose(2, 0, 1).ravel() for box in boxes]
    return unit(np.float32(crops))


def random_boxes(count, seed=1):
    """Many end in .5, which rounds to even, and some reach past the frame."""
    rng = np.random.default_rng(seed)
    corners = rng.integers(-40, 180, (count, 2)) / 2
    return np.float32(np.hstack([corners, corners + rng.integers(44, 120, (count, 2)) / 2]))


@pytest.mark.emulated
def test_crops_follow_boxmot_in_batches_of_any_size(embedder, frame):
    for count in (9, 1, 4):
        boxes = random_boxes(count, seed=count)
        np.testing.assert_allclose(
            embedder.get_features(boxes, frame), mirrored(frame, boxes), atol=1e-6
        )


@pytest.mark.emulated
def test_a_model_that_ends_in_a_bare_squeeze_takes_a_single_crop(tmp_path, device, frame):
    text = "(float[N,3,16,8] x) => (float[N,384] y) { f = Reshape(x, column) y = Squeeze(f) }"
    model = write_model(tmp_path, text, column=[-1, 384, 1, 1])
    embedder = foveal.Embedder(model, device=device, precision="fp32", effort="quick", max_batch=4)
    for count in (1, 5):
        boxes = random_boxes(count)
        np.testing.assert_allclose(
            embedder.get_features(boxes, frame), mirrored(frame, boxes), atol=1e-6
        )


@pytest.mark.emulated
def test_bad_crops_are_flagged_black_and_leave_the_rest_alone(embedder, frame):
    result = embedder(frame, BAD_CROPS, channel_order="bgr")
    assert result.valid.tolist() == [True, False, False, False, False]
    np.testing.assert_allclose(result.vectors, mirrored(frame, BAD_CROPS), atol=1e-6)
    wild = embedder(frame, [[-1e30, -1e30, 1e30, 1e30], [0, 0, np.inf, 9], [60, 60, 10, 10]])
    assert wild.valid.tolist() == [True, False, False]
    assert not embedder(frame, BAD_CROPS[1:]).valid.any()


@pytest.mark.parametrize("nothing", [np.empty((0, 4)), np.empty((0, 7)), np.empty(0), []])
def test_no_boxes_give_no_rows(embedder, frame, nothing):
    assert embedder.get_features(nothing, frame).shape == (0, embedder.dimension) == (0, 384)


@pytest.mark.emulated
def test_boxes_and_frame_may_stay_on_the_device(mirror, frame, cuda):
    embedder = foveal.Embedder(mirror, device=cuda, precision="fp32", effort="quick", max_batch=4)
    boxes = np.vstack([BAD_CROPS, random_boxes(6)])
    rows = foveal.copy_to(np.hstack([boxes, np.ones((11, 2), np.float32)]), cuda)
    for image in (frame, foveal.copy_to(frame, cuda)):
        result = embedder(image, rows, channel_order="bgr")
        np.testing.assert_allclose(result.vectors, mirrored(frame, boxes), atol=1e-6)
        assert np.flatnonzero(~result.valid).tolist() == [1, 2, 3, 4]


def test_box_and_pixel_layouts(embedder, frame):
    boxes = random_boxes(3).round()
    want = embedder.get_features(boxes, frame)
    for given in (boxes.astype(int), boxes.tolist(), np.hstack([boxes, boxes]).astype(float)):
        assert_agrees(embedder.get_features(given, frame), want)
    assert_agrees(embedder.get_features(boxes[1], frame), want[1:2])
    assert_agrees(embedder(frame[..., ::-1], boxes).vectors, want)
    assert_agrees(embedder.get_features(boxes, frame[::-1].copy()[::-1]), want)
    assert_agrees(embedder.get_features(boxes, np.pad(frame, 9)[9:-9, 9:-9, 9:-9]), want)
    with pytest.raises(foveal.Unsupported, match="oriented"):
        embedder.get_features(np.ones((2, 5)), frame)
    with pytest.raises(foveal.InvalidInput, match=r"\[2,3\]"):
        embedder.get_features(np.ones((2, 3)), frame)


def test_whole_images_of_different_sizes(embedder, frame):
    crops = [frame[:30, :7], frame, frame[50:51, 50:51]]
    want = [mirrored(crop, [[0, 0, 100, 100]])[0] for crop in crops]
    assert_agrees(embedder(crops, channel_order="bgr").vectors, np.array(want))


@pytest.mark.emulated
def test_padding_recipe_on_a_model_with_a_fixed_batch(tmp_path, frame, device):
    model = mirror_model(tmp_path / "fixed.onnx", batch=4)
    options = {"device": device, "precision": "fp32", "effort": "quick"}
    boxes = np.vstack([BAD_CROPS[:2], [[0, 0, 100, 3]], random_boxes(4)])
    embedder = foveal.Embedder(model, recipe="boxmot-pad", **options)
    assert_agrees(embedder.get_features(boxes, frame), mirrored(frame, boxes, pad=True))

    embedder.engine.save(tmp_path / "pad.foveal")
    loaded = foveal.Embedder(tmp_path / "pad.foveal", device=device)
    assert_agrees(loaded.get_features(boxes, frame), mirrored(frame, boxes, pad=True))


def test_a_recipe_file(mirror, frame, tmp_path):
    recipe = tmp_path / "raw.toml"
    recipe.write_text('[input]\ncolours = "bgr"\nscale = 1\nmean = 0\nstd = 1\n')
    got = foveal.Embedder(mirror, recipe=recipe, device="cpu").get_features([0, 0, 8, 16], frame)
    assert_agrees(got[0], unit(np.float32(frame[:16, :8].transpose(2, 0, 1).ravel())))
    recipe.write_text("marginn = 2\n")
    with pytest.raises(foveal.InvalidInput, match="raw.toml.*marginn"):
        foveal.Embedder(mirror, recipe=recipe, device="cpu")
    with pytest.raises(foveal.InvalidInput, match="boxmot-pad"):
        foveal.Embedder(mirror, recipe="nonesuch", device="cpu")


@pytest.mark.emulated
def test_length_is_summed_in_fp32(tmp_path, frame, device):
    def vector(bias):
        model = linear_model(tmp_path / "flat.onnx", np.zeros((3, 512)), np.full(512, bias))
        embedder = foveal.Embedder(model, device=device, precision="fp16", effort="quick")
        return embedder(frame).vectors

    np.testing.assert_allclose(vector(300), np.full((1, 512), 512**-0.5), rtol=1e-5)
    assert not vector(0).any()
    with pytest.raises(foveal.NumericError):
        vector(np.nan)


def test_threads_share_an_embedder(embedder, frame):
    work = [random_boxes(1 + seed % 7, seed) for seed in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda boxes: embedder.get_features(boxes, frame), work))
    for boxes, got in zip(work, results, strict=True):
        assert_agrees(got, mirrored(frame, boxes))


def test_a_detector_is_not_taken_for_an_embedder(corpus, frame):
    with pytest.raises(foveal.InvalidInput, match="fastestdet.*a vector for each crop"):
        foveal.Embedder(corpus / "models/detect/fastestdet.onnx", device="cpu")(frame)


@pytest.fixture(scope="module")
def osnet_file(corpus):
    return corpus / "models/reid/osnet_x0_25_msmt17.onnx"


@pytest.fixture(scope="module")
def osnet(osnet_file, device):
    return foveal.Embedder(osnet_file, device=device, effort="quick")


def test_osnet_finds_each_crops_neighbour(osnet, corpus):
    frames = list(osnet.stream(corpus / "images/reid"))
    people = np.array([frame.source.rpartition("/")[2][:3] for frame in frames])
    vectors = np.vstack([frame.result.vectors for frame in frames])
    cosines = vectors @ vectors.T - 2 * np.eye(18)
    assert (people[cosines.argmax(axis=1)] == people).sum() >= 17


def test_a_detector_hands_over_its_boxes(osnet, corpus, device):
    model = corpus / "models/detect/yolox_nano.onnx"
    detector = foveal.Detector(model, device=device, effort="quick", max_det=4)
    frame = cv2.imread(corpus / "images/coco/000000001000.jpg")
    found, image, boxes = detector.detect_on_device(frame, channel_order="bgr")
    assert len(found) == 4
    assert_agrees(osnet.get_features(boxes, image), osnet.get_features(found.boxes, frame))


def test_osnet_matches_mot_pedestrians_and_the_reference(osnet, osnet_file, corpus):
    truth = np.loadtxt(corpus / "images/mot17_04/gt.txt", delimiter=",")
    truth = truth[(truth[:, 7] == 1) & (truth[:, 8] > 0.6)]
    shared = np.intersect1d(truth[truth[:, 0] == 1, 1], truth[truth[:, 0] == 8, 1])
    assert len(shared) == 21
    vectors = []
    for number in (1, 8):
        rows = truth[(truth[:, 0] == number) & np.isin(truth[:, 1], shared)]
        rows = rows[rows[:, 1].argsort()]
        boxes = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])
        frame = cv2.imread(corpus / f"images/mot17_04/{number:06}.jpg")
        vectors.append(osnet.get_features(boxes, frame))
        want = [infer(osnet_file, boxmot_crop(frame, box, (128, 256)))[0][0] for box in boxes]
        assert (vectors[-1] * unit(np.array(want))).sum(axis=1).min() >= 0.999
    assert (vectors[0] @ vectors[1].T).argmax(axis=1).tolist() == list(range(21))
