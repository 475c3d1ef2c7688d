"""Engine files, and the files that people mistake for one."""

import json
import shlex
import shutil
import struct
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from agreement import assert_agrees
from toys import assert_one_line, classifier, each_alone, noise, open_engine

import foveal

GOLDEN = Path(__file__).parents[1] / "data" / "format1.engine"
PLAN = b"ftrt" + bytes(20) + bytes([10, 16, 0, 72]) + bytes(100)
HEADER = json.dumps({"batch": 4, "imgsz": [8, 12], "task": "detect", "names": {"0": "é"}}).encode()


def manifest_of(content):
    magic, version, length = struct.unpack_from("<8sII", content)
    assert (magic, version) == (b"\x89foveal\n", 1)
    return json.loads(content[48 : 48 + length]), 48 + length


@pytest.fixture
def saved(tmp_path):
    open_engine(classifier(tmp_path), "cpu").save(tmp_path / "model.foveal")
    return tmp_path / "model.foveal"


@pytest.mark.emulated
def test_a_file_from_either_device_runs_on_both(tmp_path, device):
    model, x = classifier(tmp_path, size="H,W"), noise(6, 3, 8, 8)
    want = each_alone(model, x)
    for builder in {"cpu", device}:
        engine = open_engine(
            model, builder, shapes={"x": ((1, 3, 4, 4), (2, 3, 8, 8), (4, 3, 8, 8))}
        )
        engine.warm_up()
        engine.save(tmp_path / f"{builder}.foveal")
    model.unlink()
    for file in tmp_path.glob("*.foveal"):
        for runner in {"cpu", device}:
            engine = foveal.Engine(file, device=runner)
            assert_agrees(engine.run({"x": x})["y"], want)
            with pytest.raises(foveal.InvalidInput, match="the profile allows"):
                engine.run({"x": noise(1, 3, 9, 9)})


def test_a_file_of_format_1_still_runs(device):
    """Its toy model gives a box for each red or blue quarter. Never write this file again."""
    image = np.zeros((64, 64, 3), np.uint8)
    image[:32, 32:, 0], image[32:, :32, 2], image[:32, :32, 0] = 255, 204, 100
    detector = foveal.Detector(GOLDEN, device=device)
    found = detector(image)
    assert [detector.labels[index] for index in found.classes] == ["red", "blue"]
    assert_agrees(
        [found.scores, found.boxes],
        [np.array([1, 0.8]), np.array([[32.0, 0, 64, 32], [0, 32, 32, 64]])],
    )
    engine = foveal.Engine(GOLDEN, device=device)
    assert engine.metadata == {"description": "A box for each red or blue quarter"}
    assert engine.run({"images": noise(5, 3, 32, 32)})["output0"].shape == (5, 6, 4)


def test_a_detectors_file_holds_all_that_detect_needs(cli, corpus, tmp_path, device):
    model, file = corpus / "models/detect/yolox_nano.onnx", tmp_path / "m.foveal"
    photo, labels = corpus / "images/coco/000000000785.jpg", tmp_path / "labels.txt"
    labels.write_text("".join(f"class {index}\n" for index in range(80)))
    flags = ["--device", device, "--effort", "quick"]
    assert cli("build", model, "-o", file, "--labels", labels, *flags).returncode == 0
    result = cli("detect", file, photo, "--frozen", "--cache-dir", tmp_path / "empty", *flags)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["detections"][0]["label"] == "class 0"


def test_the_layout_is_as_documented(saved):
    content = saved.read_bytes()
    manifest, start = manifest_of(content)
    assert manifest["options"]["precision"] == "fp32"
    assert [section["kind"] for section in manifest["sections"]] == ["onnx"]
    assert content[start:] == saved.with_suffix(".onnx").read_bytes()


def test_the_stored_options_survive_being_opened_and_saved(tmp_path):
    shape = [2, 3, 8, 8]
    same = {"precision": "tf32", "effort": "thorough", "max_batch": 2, "strict": True}
    same |= {"keep_fp32": ["r", "c"], "disable": ["cudnn"]}
    first, second = tmp_path / "first.foveal", tmp_path / "second.foveal"
    others = {"shapes": {"x": shape}, "workspace_limit": 512, "memory_limit": 9, "frozen": True}
    foveal.Engine(classifier(tmp_path), device="cpu", **same, **others).save(first)
    foveal.Engine(first, device="cpu").save(second)
    assert manifest_of(second.read_bytes())[0]["options"] == same | {
        "shapes": {"x": {"min": shape, "opt": shape, "max": shape}},
        "workspace": 512,
    }


def test_the_callers_options_override_the_files(cli, saved):
    shown = json.loads(
        cli("inspect", saved, "--json", "--device", "cpu", "--effort", "normal").stdout
    )
    assert (shown["format"], shown["precision"], shown["effort"]) == ("foveal", "fp32", "normal")


def test_external_data_moves_into_the_file(tmp_path):
    (tmp_path / "source").mkdir()
    model, x = classifier(tmp_path / "source"), noise(2, 3, 8, 8)
    want = each_alone(model, x)
    onnx.save(onnx.load(model), model, save_as_external_data=True, size_threshold=100)
    open_engine(model, "cpu").save(tmp_path / "model.foveal")
    shutil.rmtree(model.parent)
    assert_agrees(open_engine(tmp_path / "model.foveal", "cpu").run({"x": x})["y"], want)


def test_every_cut_and_flipped_byte_is_noticed(saved):
    content = saved.read_bytes()
    for at in [*range(64), *range(64, len(content), 37)]:
        flipped = content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :]
        for damaged in (content[:at], flipped):
            saved.write_bytes(damaged)
            with pytest.raises(foveal.Error, match="model.foveal: "):
                open_engine(saved, "cpu")


def test_a_newer_format_asks_for_an_upgrade(saved):
    content = saved.read_bytes()
    saved.write_bytes(content[:8] + struct.pack("<I", 2) + content[12:])
    with pytest.raises(foveal.Unsupported, match="format 2.*upgrade"):
        open_engine(saved, "cpu")


def test_saving_never_replaces_the_onnx_file(tmp_path):
    model = classifier(tmp_path)
    before = model.read_bytes()
    with pytest.raises(foveal.InvalidInput, match="would replace"):
        open_engine(model, "cpu").save(model)
    assert model.read_bytes() == before


def test_onnx_is_told_by_content(tmp_path, device):
    model, x = classifier(tmp_path), noise(1, 3, 8, 8)
    want = each_alone(model, x)
    assert_agrees(open_engine(model.rename(tmp_path / "m.engine"), device).run({"x": x})["y"], want)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (PLAN, "TensorRT 10.16.0.72 plan.*foveal build .*model.onnx -o .*model.foveal$"),
        (b"ptrt" + bytes(50), "TensorRT plan.*foveal build"),
        (
            struct.pack("<i", len(HEADER)) + HEADER + PLAN,
            "--max-batch 4 --opt-shapes images:4x3x8x12$",
        ),
        (struct.pack("<i", -1) + HEADER + PLAN, r"\(of -1 bytes.*damaged.*foveal build"),
        (struct.pack("<i", 2**31 - 1) + HEADER + PLAN, "damaged.*foveal build"),
        (struct.pack("<i", 5000) + HEADER + PLAN, "damaged.*foveal build"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch checkpoint.*torch.onnx.export"),
        (struct.pack("<Q", 8) + b'{"a":{}}', "safetensors"),
        (b"\n\n\n<!DOCTYPE html>", "web page"),
        (b"", "empty"),
    ],
    ids=[
        "plan",
        "old",
        "header",
        "negative",
        "huge",
        "past",
        "lfs",
        "pickle",
        "weights",
        "html",
        "empty",
    ],
)
def test_a_foreign_file_gets_advice(tmp_path, device, content, advice):
    (tmp_path / "model.engine").write_bytes(content)
    with pytest.raises(foveal.Error, match=f"model.engine: .*{advice}"):
        open_engine(tmp_path / "model.engine", device)


def test_a_large_checkpoint_is_refused_by_its_start(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "best.pt", "w") as archive:
        archive.writestr("best/data.pkl", b"")
    with open(tmp_path / "best.pt", "ab") as file:
        file.truncate(8 << 30)
    assert_one_line(cli("build", tmp_path / "best.pt"), "best.pt", "PyTorch checkpoint")


def test_the_command_given_for_a_plan_builds_its_twin(cli, tmp_path):
    model = onnx.load(classifier(tmp_path, size="H,W"))
    model.graph.input[0].name = model.graph.node[0].input[0] = "images"
    onnx.save(model, tmp_path / "it's mine.onnx")
    plan = tmp_path / "it's mine.engine"
    plan.write_bytes(struct.pack("<i", len(HEADER)) + HEADER + PLAN)

    shown = json.loads(cli("inspect", plan, "--json").stdout)
    assert (shown["format"], shown["version"]) == ("tensorrt", "10.16.0.72")
    assert json.loads(shown["metadata"]["names"]) == {"0": "é"}
    assert "10.16.0.72" in cli("inspect", plan).stdout
    assert_one_line(cli("bench", plan), shown["rebuild"])
    assert cli(*shlex.split(shown["rebuild"])[1:], "--device", "cpu").returncode == 0
    built = json.loads(cli("inspect", plan.with_suffix(".foveal"), "--json").stdout)
    assert (built["max_batch"], built["profile"]["images"]["max"]) == (4, [4, 3, 8, 12])
