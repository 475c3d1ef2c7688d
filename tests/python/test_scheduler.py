"""foveal.Scheduler. tests/cpp/pipeline/batcher_test.cpp covers what depends on timing."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from agreement import reference
from PIL import Image
from servers import picture_file
from streaming import colour_model
from toys import classifier, each_alone, noise, open_engine, write_model

import foveal


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return colour_model(tmp_path_factory.mktemp("scheduler") / "colours.onnx")


def open_predictor(model, device, **options):
    return foveal.Predictor(model, device=device, effort="quick", **{"max_batch": 4} | options)


def red(level):
    return np.full((64, 64, 3), (level, 0, 0), np.uint8)


@pytest.mark.emulated
def test_each_image_gets_its_own_result_and_thresholds(colours, device, tmp_path):
    Image.fromarray(red(99)).save(tmp_path / "red.png")
    with foveal.Scheduler(open_predictor(colours, device), streams=1) as scheduler:
        levels = range(100, 140)
        futures = [scheduler.submit(red(level), conf=0.9 * (level % 2) + 0.01) for level in levels]
        for level, future in zip(levels, futures):
            expected = [] if level % 2 else [level / 255]
            np.testing.assert_allclose(future.result().scores, expected, atol=1e-3)
        file = picture_file((99, 0, 0))
        for given in (file, bytearray(file), tmp_path / "red.png", Image.fromarray(red(99))):
            assert scheduler.submit(given).result().scores == pytest.approx([99 / 255], abs=1e-3)
        assert scheduler.submit(red(200), channel_order="bgr").result().classes.tolist() == [2]
    totals = scheduler.statistics()
    assert (totals["succeeded"], totals["rows"], totals["pending"]) == (45, 45, 0)


def test_inputs_may_be_reused_at_once(colours, tmp_path):
    frame = red(0)
    with foveal.Scheduler(foveal.Detector(colours, device="cpu"), streams=1) as scheduler:
        futures = []
        for level in range(100, 200):
            frame[..., 0] = level
            futures.append(scheduler.submit(frame[::-1]))
    assert isinstance(futures[0].result(timeout=0), foveal.Detections)
    assert [round(f.result(timeout=0).scores[0] * 255) for f in futures] == list(range(100, 200))

    model, x = classifier(tmp_path), noise(50, 3, 8, 8)
    buffer = np.empty_like(x[:1])
    with foveal.Scheduler(open_engine(model, "cpu"), streams=1) as scheduler:
        futures = []
        for row in x:
            buffer[0] = row
            futures.append(scheduler.submit({"x": buffer}))
    found = np.concatenate([future.result()["y"] for future in futures])
    np.testing.assert_allclose(found, reference(model, {"x": x})["y"], atol=1e-4)


@pytest.mark.parametrize("batch", ["N", 1, pytest.param(3, marks=pytest.mark.emulated)])
def test_tensors_of_any_rows_from_many_threads(tmp_path, device, batch):
    model = classifier(tmp_path, batch)
    x = noise(12, 3, 8, 8)
    expected = each_alone(model, x, 1 if batch == "N" else batch)
    spans = [(i % 7, i % 7 + 1 + i % 5) for i in range(30)]
    with foveal.Scheduler([open_engine(model, device) for _ in range(2)], streams=1) as scheduler:
        assert scheduler.max_batch == (3 if batch == 3 else 4 if device == "cpu" else 32)
        with ThreadPoolExecutor(8) as pool:
            futures = list(pool.map(lambda span: scheduler.submit({"x": x[slice(*span)]}), spans))
    for span, future in zip(spans, futures):
        np.testing.assert_allclose(future.result()["y"], expected[slice(*span)], atol=1e-4)
    assert min(scheduler.statistics()["batches"]) > 0


def test_open_sizes_run_as_they_come(tmp_path, device):
    model = classifier(tmp_path, size="H,W")
    with foveal.Scheduler(open_engine(model, device), shapes={"x": (1, 3, 8, 8)}) as scheduler:
        inputs = [noise(1, 3, 8 + i % 3, 8, seed=i) for i in range(24)]
        futures = [scheduler.submit({"x": x}) for x in inputs]
    for x, future in zip(inputs, futures):
        np.testing.assert_allclose(future.result()["y"], reference(model, {"x": x})["y"], atol=1e-4)


def test_a_model_that_mixes_rows_is_never_given_another_callers(tmp_path):
    model = write_model(tmp_path, "(float[N,4] x) => (float[N,4] y) { y = Softmax<axis = 0>(x) }")
    with foveal.Scheduler(open_engine(model, "cpu"), streams=1) as scheduler:
        assert scheduler.max_batch == 0
        futures = [scheduler.submit({"x": noise(1 + i % 9, 4, seed=i)}) for i in range(40)]
    for future in futures:
        np.testing.assert_allclose(future.result()["y"].sum(axis=0), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "shape"), [("y = Squeeze(x)", (3,)), ("s = Squeeze(x) y = Reshape(s, keep)", (3, 1))]
)
def test_a_squeezed_row_has_one_shape_however_busy_the_scheduler_is(tmp_path, body, shape):
    model = write_model(tmp_path, f"(float[N,3] x) => (float[] y) {{ {body} }}", keep=[0, -1])
    with foveal.Scheduler(open_engine(model, "cpu"), streams=1) as scheduler:
        assert scheduler.max_batch == 0
        futures = [scheduler.submit({"x": noise(1, 3)}) for _ in range(50)]
    assert {future.result()["y"].shape for future in futures} == {shape}


def test_a_squeeze_that_a_reshape_undoes_still_joins_rows(tmp_path):
    text = "(float[N,3] x) => (float[N,3] y) { s = Squeeze(x) r = Relu(s) y = Reshape(r, rows) }"
    engine = open_engine(write_model(tmp_path, text, rows=[-1, 3]), "cpu", max_batch=4)
    with foveal.Scheduler(engine, streams=1) as scheduler:
        assert scheduler.max_batch == 4


@pytest.mark.emulated
def test_a_request_that_fails_in_the_run_fails_alone(tmp_path, device):
    text = "(int64[N] x) => (float[N] y) { y = Gather(table, x) }"
    model = write_model(tmp_path, text, table=np.arange(50, dtype=np.float32))
    with foveal.Scheduler(open_engine(model, device, max_batch=8), streams=1) as scheduler:
        futures = [scheduler.submit({"x": np.int64([99 if i % 9 == 4 else i])}) for i in range(40)]
    for i, future in enumerate(futures):
        if i % 9 == 4:
            assert isinstance(future.exception(), foveal.InvalidInput)
        else:
            assert future.result()["y"].tolist() == [i]


def test_bad_requests_fail_through_their_futures(colours):
    with foveal.Scheduler(open_predictor(colours, "cpu")) as images:
        for request, options, message in [
            (picture_file((1, 2, 3))[:-30], {}, "cut short"),
            (b"hello", {}, "not a JPEG"),
            (red(1), {"conf": 2}, "conf is 2"),
            ({"images": noise(1, 3, 64, 64)}, {}, "takes an image"),
        ]:
            future = images.submit(request, **options)
            with pytest.raises(foveal.InvalidInput, match=message):
                future.result()
        with pytest.raises(foveal.InvalidInput, match="one at a time"):
            images.submit([red(1), red(2)])
    with foveal.Scheduler(open_engine(colours, "cpu")) as tensors:
        for request, message in [
            ({"images": noise(1, 3, 64, 32)}, "has shape"),
            ({"images": np.zeros((1, 3, 64, 64))}, "is float64"),
            ({"x": noise(1)}, "no input"),
            (red(1), "takes tensors"),
        ]:
            assert message in str(tensors.submit(request).exception())
    with pytest.raises(foveal.InvalidInput, match="closed"):
        tensors.submit({"images": noise(1, 3, 64, 64)})


def test_a_full_queue_refuses_or_waits(colours):
    predictor = open_predictor(colours, "cpu")
    slow = picture_file((200, 0, 0), (1000, 1000))
    with foveal.Scheduler(predictor, max_queue=1) as scheduler, pytest.raises(foveal.QueueFull):
        for _ in range(1000):
            scheduler.submit(slow)
    with foveal.Scheduler(predictor, max_queue=1, wait_for_room=True) as scheduler:
        futures = [scheduler.submit(red(200)) for _ in range(50)]
    assert all(len(future.result()) == 1 for future in futures)


def test_replicas_must_be_the_same_model(colours, tmp_path):
    for replicas, message in [
        ([], "at least one"),
        ([open_predictor(colours, "cpu"), open_predictor(colours, "cpu", conf=0.6)], "differs"),
        ([open_engine(colours, "cpu"), open_engine(classifier(tmp_path), "cpu")], "differs"),
        ([open_engine(colours, "cpu"), open_predictor(colours, "cpu")], "different classes"),
        (str(colours), "expected a Predictor"),
    ]:
        with pytest.raises(foveal.InvalidInput, match=message):
            foveal.Scheduler(replicas)


def test_asyncio_awaits_a_future(colours):
    async def main(scheduler):
        return await asyncio.gather(
            *(asyncio.wrap_future(scheduler.submit(red(level))) for level in (102, 204))
        )

    results = asyncio.run(main(foveal.Scheduler(open_predictor(colours, "cpu"))))
    assert [result.scores[0] for result in results] == pytest.approx([0.4, 0.8], abs=1e-3)


def test_a_program_that_ends_finishes_its_requests(colours):
    script = (
        "import foveal, numpy, sys\n"
        "scheduler = foveal.Scheduler(foveal.Predictor(sys.argv[1], device='cpu'))\n"
        "for _ in range(50):\n"
        "    future = scheduler.submit(numpy.zeros((64, 64, 3), 'uint8'))\n"
        "    future.add_done_callback(lambda done: sys.stdout.write(str(len(done.result()))))\n"
    )
    assert subprocess.check_output([sys.executable, "-c", script, colours], timeout=60) == b"0" * 50


@pytest.mark.emulated
def test_no_request_builds_anything(tmp_path, cuda):
    """Whatever its rows, and even if it is the first and has another size."""
    for model in (classifier(tmp_path, 1), classifier(tmp_path, size="H,W", name="open.onnx")):
        cache = tmp_path / model.stem
        engine = open_engine(model, cuda, cache_dir=cache, precision="fp16")
        with foveal.Scheduler(engine, streams=1, shapes={"x": (1, 3, 8, 8)}) as scheduler:
            built = {key for key in engine.tuning() if "built/" in key}
            sizes = [9, 8] if model.stem == "open" else [8]
            for size in sizes:
                for rows in (1, 2, 5, 33):
                    scheduler.submit({"x": noise(rows, 3, size, size)}).result()
            assert built and built == {key for key in engine.tuning() if "built/" in key}
