import json
import signal
import subprocess

import cv2
import numpy as np
import pytest
from agreement import assert_agrees
from people import boxmot_crop, mirror_model, unit

BOXES = [[10, 10, 50.5, 90], [20.25, 5, 60, 45]]


@pytest.fixture
def folder(tmp_path):
    """A model, and the frames photos/a.png and photos/b é.png."""
    mirror_model(tmp_path / "m.onnx")
    (tmp_path / "photos").mkdir()
    for seed, name in enumerate(["a.png", "b é.png"]):
        pixels = np.random.default_rng(seed).integers(0, 256, (100, 120, 3), np.uint8)
        cv2.imwrite(tmp_path / "photos" / name, pixels)
    return tmp_path


@pytest.fixture
def embed(cli, folder):
    def run(*args, device="cpu", **options):
        flags = ["-o", "v.npy", "--device", device, "--precision", "fp32", "--effort", "quick"]
        return cli("embed", "m.onnx", *args, *flags, cwd=folder, **options)

    return run


def expected(folder, name, boxes):
    frame = cv2.imread(folder / "photos" / name)
    return unit(
        np.float32([boxmot_crop(frame, b, (8, 16)).transpose(2, 0, 1).ravel() for b in boxes])
    )


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_folder_of_crops_with_a_broken_one(embed, folder, device):
    (folder / "photos/aa.png").write_bytes((folder / "photos/a.png").read_bytes()[:200])
    result = embed("photos", device=device)
    assert result.returncode == 1, result.stderr
    assert [line.get("rows") for line in lines_of(result.stdout)] == [[0, 1], None, [1, 2]]
    want = [expected(folder, name, [[0, 0, 120, 100]]) for name in ("a.png", "b é.png")]
    assert_agrees(np.load(folder / "v.npy"), np.vstack(want))
    assert (folder / "v.npy.jsonl").read_text() == result.stdout
    assert not (folder / "v.npy.partial").exists()


def test_the_output_of_detect(embed, folder, device):
    def line(name, boxes, width=120):
        found = [{"box": box, "score": 0.9, "class": 0, "label": "person"} for box in boxes]
        record = {"source": f"photos/{name}", "width": width, "height": 100, "detections": found}
        return json.dumps(record) + "\n"

    lines = line("b é.png", [*BOXES, [5, 5, 5, 9]]) + line("a.png", [])
    (folder / "found.jsonl").write_text(lines)
    for args in (["found.jsonl"], [folder / "photos", "--boxes", "-"]):
        result = embed(*args, device=device, stdin=lines)
        assert result.returncode == 0, result.stderr
        assert sorted(line["bad"] for line in lines_of(result.stdout)) == [[], [2]]
        assert_agrees(np.load(folder / "v.npy")[:2], expected(folder, "b é.png", BOXES))

    result = embed("photos", "--boxes", "-", stdin=line("a.png", BOXES, width=240))
    first, second = (line["error"] for line in lines_of(result.stdout))
    assert "240x100" in first and "no line for this image" in second
    assert result.returncode == 2


@pytest.mark.parametrize(
    "content",
    [
        "10 10 50.5 90\n20.25   5 60 45",
        "\ufeffsep=,\r\n# Frame 7, 2 boxes\r\n10, 10, 50.5, 90\r\n\r\n20.25, 5, 60, 45\r\n",
        "10\t10\t50.5\t90\t0.9\t0\n20.25\t5\t60\t45\t0.8\t17\n",
        "sep=;\nPeople\n;;;\nX1;Y1;X2;Y2\n10;10;50,5;90\n20,25;5;60;45\n",
        "id,height,width,top,left\n7,80,40.5,10,10\n8,40,39.75,5,20.25\n",
        "\tx1\ty1\tx2\ty2\n0\t10\t10\t50.5\t90\n1\t20.25\t5\t60\t45\n",
        '# x1,y1,x2,y2,file\n10,10,50.5,90,"a.png"\n1,1,9,9,"c, d.png"\n20.25,5,60,45,a.png\n',
        "photos/a.png 10 10 50.5 90\nphotos/a.png 20.25 5 60 45\nother/a.png 1 1 9 9\n",
        "x1,y1,x2,y2\n10,10,50.5,90\n20.25,5,60,45\n".encode("utf-16"),
        json.dumps(BOXES, indent=2),
        json.dumps([{"source": "a.png", "detections": [{"box": box} for box in BOXES]}], indent=2),
        np.array(BOXES),
    ],
    ids=range(12),
)
def test_box_files(embed, folder, content):
    if isinstance(content, np.ndarray):
        with (folder / "boxes").open("wb") as file:
            np.save(file, content)
    else:
        (folder / "boxes").write_bytes(content.encode() if isinstance(content, str) else content)
    result = embed("photos/a.png", "--boxes", "boxes")
    assert result.returncode == 0, result.stderr
    assert_agrees(np.load(folder / "v.npy"), expected(folder, "a.png", BOXES))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("10,10,50,90,7,0.9,0,3\n", "which of the 8 columns"),
        ("3 10 10 50 90\n", "which of the 5 columns"),
        ("0 0.5 0.5 0.2 0.3\n", "fractions of the image"),
        ("10 10 50 90\n60 60 20 30\n", "line 2: the box ends before it starts"),
        ("cx,cy,w,h\n10,10,50,90\n", "neither a box nor a header"),
        ("x1,y1,x2,y2\n10,10,fifty,90\n", 'line 2: "fifty" is not a number'),
        ("x1,y1,x2,y2\n10,5,10,5,50,90\n", "the header has 4"),
        ("10,10,50,90\n#DIV/0!,10,50,90\n", "line 2"),
        ("10;10;1,080;90\n", "thousands or a fraction"),
        ("10,5;10;1.080;90\n", "write it with no point"),
        ('{"source":"a.png"}\n', "as foveal detect writes"),
    ],
)
def test_a_doubtful_box_file_is_refused(embed, folder, content, cause):
    (folder / "boxes.txt").write_text(content)
    result = embed("photos", "--boxes", "boxes.txt")
    assert result.returncode == 2
    assert "boxes.txt" in result.stderr and cause in result.stderr
    assert not list(folder.glob("v.npy*"))


def test_the_box_file_is_never_replaced(embed, folder):
    np.save(folder / "v.npy", np.array(BOXES))
    assert embed("photos", "--boxes", "v.npy").returncode == 2
    assert np.load(folder / "v.npy").tolist() == BOXES


def test_resume_after_a_kill(cli, embed, folder):
    (folder / "all.txt").write_text("photos/a.png\nphotos/b é.png\n" * 1000)
    command = [cli.path, "embed", "m.onnx", "all.txt", "-o", "v.npy", "--device", "cpu"]
    # The run cannot end while nobody drains its output.
    with subprocess.Popen(
        [*command, "--precision", "fp32"],
        cwd=folder,
        stdout=subprocess.PIPE,
        pipesize=4096,
        bufsize=0,
    ) as first:
        first.stdout.read(1)
        first.send_signal(signal.SIGKILL)
    assert not (folder / "v.npy").exists()

    result = embed("all.txt", "--resume")
    assert result.returncode == 0, result.stderr
    assert 0 < len(result.stdout.splitlines()) < 2000
    pair = [expected(folder, name, [[0, 0, 120, 100]]) for name in ("a.png", "b é.png")]
    np.testing.assert_allclose(np.load(folder / "v.npy"), np.vstack(pair * 1000), atol=1e-6)
    index = lines_of((folder / "v.npy.jsonl").read_text())
    assert [line["rows"] for line in index] == [[row, row + 1] for row in range(2000)]
