"""Label files as people and their tools write them, and what a table's ids mean."""

import json

import numpy as np
import pytest
import yaml
from detector_models import detector, head_model, white, yolov8_head
from hypothesis import given, settings
from hypothesis import strategies as st

import foveal

HEAD = yolov8_head([[8, 32, 8, 8, 0.9, 0, 0]])
ABC = ["a", "b", "c"]
STARS = ["1 star", "2 star", "3 star"]
COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
COCO_NAMES = ["dog" if n == 18 else f"thing{n}" for n in COCO_IDS]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """The labels that a model of three classes gets from a file."""
    folder = tmp_path_factory.mktemp("labels")
    model = head_model(folder / "m.onnx", HEAD)

    def labels(text, name="labels.txt"):
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return detector(model, labels=folder / name).labels

    return labels


def id_head(folder, *ids):
    """A detector that reports these classes, and does not say how many it has."""
    head = {
        "boxes": np.float32([[1, 1, 5, 5]] * len(ids)),
        "labels": np.int64(ids),
        "scores": np.linspace(1, 0.95, len(ids), dtype=np.float32),
    }
    return head_model(folder / "ids.onnx", head)


def names_found(found):
    return [found.labels[kind] for kind in found(white()).classes]


@pytest.mark.parametrize(
    "text",
    [
        "names:\n- 1 star\n- 2 star\n- 3 star\n",
        "names:\n- 2 wheeler\n- 1 person\n- 3 wheeler\n",
        "names:\n- 1 peso\n- 10 peso\n- 100 peso\n",
        "names:\n  0: 'Part #1'\n  1: 'no # parking'\n  2: plain # comment\n",
        'names:\n  0: "caf\\xE9"\n  1: "\\u4EBA"\n  2: "a\\_b\\Nc"\n',
        "names : ['a','b','c']",
        "names: {0: person, 2: car, 1: bus}",
        "names: [cat, 'traffic light', \"dog\"]",
        "names: [men's shoe, hat, 'it''s']",
        "names: ['No #1', 'No #2', 'a\\b']  # three",
        "names:\n  [a, b,\n   c]\nnc: 3\n",
        "# Pets\n---\nmine: &pets [a, b, c]\ndownload: |\n  names: [x]\n  - y\n'names': *pets\n",
        "kpt_names:\n  0: [nose]\nnames:\n  - >-\n    very\n    long\n  - b\n  - c\n",
    ],
)
@pytest.mark.parametrize("name", ["data.yaml", "labels.txt"])
def test_yaml_is_read_as_pyyaml_reads_it(read, text, name):
    names = yaml.safe_load(text)["names"]
    assert read(text, name) == [names[kind] for kind in range(3)]


NAMES = st.lists(
    st.text(
        st.sampled_from("ab 01.,:;#-'\"\\[]{}()&*!|>%@?~\t\n\x07\x85\xa0é人\u2028🐝"), min_size=1
    ),
    min_size=3,
    max_size=3,
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(NAMES, st.booleans(), st.booleans())
def test_any_names_that_pyyaml_json_or_python_writes(read, names, by_id, flow):
    value = dict(enumerate(names)) if by_id else names
    assert read(yaml.safe_dump({"names": value}, default_flow_style=flow), "data.yaml") == names
    assert read(json.dumps(value, ensure_ascii=flow), "labels.json") == names
    assert read(ascii(value) if flow else repr(value)) == names


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("b,1\na,0\nc,2\n", ABC),
        ("Klasse;Nr\nb;1\na;0\nc;2\n", ABC),
        ("id,category,color\n0,a,red\n1,b,green\n2,c,blue\n", ABC),
        ("label,name\n2,c\n1,b\n0,a\n", ABC),
        (",class\n0,a\n1,b\n2,c\n", ABC),
        ("name,colour\na,red\nb,green\nc,blue\n", ABC),
        ('id,name,note\n0.0,a,"two\nlines"\n1.0,b,\n2.0,c,"a;b|c"\n', ABC),
        ("0,a,255,0,0\n1,b,0,255,0\n2,c,0,0,255\n", ABC),
        ("0.0e+00,a\n1.0e+00,b\n2.0e+00,c\n", ABC),
        ("ID,Tier\n1,a\n2,b\n3,c\n", ABC),
        (",0\n0,a\n1,b\n2,c\n", ABC),
        ("0,1\nc,2\na,0\nb,1\n", ABC),
        ("0,1\n1,0\n2,c\n", ["1", "0", "c"]),
        (",label_idx,name\n0,2,c\n1,0,a\n2,1,b\n", ABC),
        (",Unnamed: 0,name\n0,0,a\n1,1,b\n2,2,c\n", ABC),
        ("class_name\na\nb\nc\n", ABC),
        ("name\nb\nc\n", ["name", "b", "c"]),
        ("1=b\n0=a\n2=c\n", ABC),
        ("('a', 'b', 'c')", ABC),
        ("level 2\nlevel 0\nlevel 1\n", ["level 2", "level 0", "level 1"]),
        (json.dumps([{"name": name, "attributes": []} for name in ABC]), ABC),
        ('{"1": 0, "10": 1, "2": 2}', ["1", "10", "2"]),
        ('{"0": 10, "1": 20, "2": 50}', ["10", "20", "50"]),
        ("b: 1\na: 0\nc: 2\n", ABC),
        ("0 - a\n1 - b\n2 - c\n", ABC),
        ("0 - 17\n18 - 64\n65 - 99\n", ["0 - 17", "18 - 64", "65 - 99"]),
        ("1:1\n4:3\n16:9\n", ["1:1", "4:3", "16:9"]),
        ("- a\n- b\n- c\n", ABC),
        ("[a, 'b', \"c\"]", ABC),
        ('{"b": 1, "a": 0, "c": 2}', ABC),
        ('{"1": "a", "2": "b", "3": "c"}', ABC),
        ("0 a\n2 c\n", ["a", "1", "c"]),
        ("0: 'Part #1'\n1: \"caf\\xE9\", # note\n2: Part #3\n", ["Part #1", "café", "Part #3"]),
        ("names: [no, 007, 1.50]", ["no", "007", "1.50"]),
        ("1 star\n2 star\n3 star\n", STARS),
        ('"2 wheeler"\n"1 person"\n"3 wheeler"\n', ["2 wheeler", "1 person", "3 wheeler"]),
        ("20 km/h\n30 mph\n5 t\n", ["20 km/h", "30 mph", "5 t"]),
        ("16:9\n4:3\n21:9\n", ["16:9", "4:3", "21:9"]),
        ("0,1,2", ["0", "1", "2"]),
        ('tench, Tinca\n12" pizza\n"Weird" Al\n', ["tench, Tinca", '12" pizza', '"Weird" Al']),
        ("[unknown]\nb\n[other]\n", ["[unknown]", "b", "[other]"]),
    ],
)
def test_tables_and_lists(read, text, names):
    assert read(text) == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 wheeler\n1 person\n3 wheeler\n", "line 1: cannot tell whether the number"),
        ("n/a,a\n1,b\n2,c\n", "line 1: .* may be a title, or class 0"),
        ("0,a\nx,b\n2,c\n", "line 2: .* is not an id and a name"),
        ("CLASSES = ['a', 'b', 'c']", "expected only the list"),
        ("CLASSES = ('a', 'b', 'c')", "expected only the list"),
        ("0 stars\n1 star\n2 stars\n", "line 1: cannot tell whether the number"),
        ("b 1\na 0\nc 2\n", "line 1: cannot tell whether the number"),
        (",name,code\n0,c,2\n1,a,0\n2,b,1\n", 'whether the column "code" holds ids'),
        ("item { id: 1 name: 'a' }\n" * 3, "TensorFlow label map"),
        ("# label:color_rgb:parts:actions\na:::\nb:::\nc:::\n", "CVAT label map"),
        ("classes = 3\nnames = obj.names\nbackup = out\n", "line 2: this is a Darknet data file"),
        ("<labels>\n<label>a</label>\n</labels>\n", "line 2: this is XML"),
        ("classes:\n- a\n- b\n", 'the key "classes" is not a class id'),
        ("0,a,red\n1,b,green\n2,c,blue\n", "which of the 3 columns"),
        ("name,count\na,2\nb,0\nc,1\n", 'whether the column "count" holds ids'),
        ("id,name\n0,a\n1,b, or not\n2,c\n", "line 3: has 3 columns"),
        ("names:\n  0: a\n  0: b\n  2: c\n", 'line 3: the key "0" is repeated'),
        ("names: [a, null, c]", "class 1 is empty or null"),
        ("names:\n- a\n- 'b\n- c\n", "not valid YAML"),
        ("names: &loop [*loop]", "nested more than"),
        ("names: " + "[" * 5000, "nested more than|not valid YAML"),
        ('{"1": "a", "2": "b", "7": "c"}', "3 names with ids up to 7, but the model has 3"),
        ('{"9999999": "a"}', "not a class id"),
        ("a\ncafé\nc\n".encode("latin-1"), "line 2 is not UTF-8.*save the file as UTF-8"),
        ("a\nb\nc\n".encode("utf-16-le"), "line 1 is not UTF-8"),
    ],
    ids=lambda text: str(text)[:20],
)
def test_a_doubtful_file_is_refused(read, text, message):
    with pytest.raises(foveal.InvalidInput, match=message):
        read(text)


def test_aliases_cannot_make_a_huge_value(read):
    levels = "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n}, ' * 9}]\n" for n in range(12))
    with pytest.raises(foveal.InvalidInput, match="too many values"):
        read(f"l0: &l0 {'x' * 5000}\n{levels}names: [a, b, c]")


COCO_TABLE = dict(zip(COCO_IDS, COCO_NAMES, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(COCO_TABLE),
        json.dumps({"categories": [{"id": n, "name": name} for n, name in COCO_TABLE.items()]}),
        yaml.safe_dump({"names": COCO_TABLE}),
        "id,name\n" + "".join(f"{n},{name}\n" for n, name in COCO_TABLE.items()),
        "".join(f"{n} {name}\n" for n, name in COCO_TABLE.items()),
    ],
    ids=["json", "coco", "yaml", "csv", "lines"],
)
@pytest.mark.parametrize("recipe", ["torchvision", "faster-rcnn"])
def test_a_tables_ids_are_kept_even_in_an_engine_file(tmp_path, text, recipe):
    (tmp_path / "ids.txt").write_text(text)
    found = detector(id_head(tmp_path, 18, 1, 90), recipe=recipe, labels=tmp_path / "ids.txt")
    assert names_found(found) == ["dog", "thing1", "thing90"]
    found.engine.save(tmp_path / "m.foveal")
    assert names_found(detector(tmp_path / "m.foveal")) == ["dog", "thing1", "thing90"]


def test_ids_from_one_stay_for_a_model_that_gives_ids(tmp_path):
    (tmp_path / "ids.csv").write_text("id,name\n1,a\n2,b\n3,c\n")
    found = detector(id_head(tmp_path, 1, 3), recipe="torchvision", labels=tmp_path / "ids.csv")
    assert names_found(found) == ["a", "c"]


def test_a_title_is_not_guessed_without_a_count_of_classes(tmp_path):
    (tmp_path / "names.csv").write_text("name\na\nb\n")
    with pytest.raises(foveal.InvalidInput, match="may be a title or class 0"):
        detector(id_head(tmp_path, 1), recipe="torchvision", labels=tmp_path / "names.csv")


def test_a_lone_zero_may_be_the_header_that_pandas_writes(tmp_path):
    def labels(text, model, recipe):
        (tmp_path / "names.csv").write_text(text)
        return detector(model, recipe=recipe, labels=tmp_path / "names.csv").labels

    ids = id_head(tmp_path, 1), "faster-rcnn"
    with pytest.raises(foveal.InvalidInput, match='"0", which may be a title or class 0 .pandas'):
        labels("0\na\nb\n", *ids)
    assert labels('"0"\na\nb\n', *ids) == ["0", "a", "b"]
    assert labels("0\n1\na\n", *ids) == ["0", "1", "a"]
    three = head_model(tmp_path / "three.onnx", np.zeros((1, 7, 84), np.float32)), "yolov8"
    assert labels("0\na\nb\n", *three) == ["0", "a", "b"]
    assert labels("0\na\nb\nc\n", *three) == ["a", "b", "c"]


def test_no_background_is_put_before_a_table(tmp_path):
    (tmp_path / "ids.json").write_text('{"0": "nothing", "1": "cat", "3": "dog"}')
    options = {"recipe": "torchvision", "labels": tmp_path / "ids.json"}
    found = detector(id_head(tmp_path, 1, 2, 3), **options)
    found.engine.save(tmp_path / "m.foveal")
    assert names_found(found) == names_found(detector(tmp_path / "m.foveal")) == ["cat", "2", "dog"]


@pytest.mark.parametrize("background", [[], ["__background__"]])
def test_eighty_names_do_not_name_coco_ids(tmp_path, background):
    with pytest.raises(foveal.InvalidInput, match="80 names with no ids.*a table with ids"):
        detector(id_head(tmp_path, 18), recipe="torchvision", labels=background + COCO_NAMES)


def test_a_config_that_python_wrote(tmp_path):
    config = {"limit": float("inf"), "id2label": dict(enumerate(ABC)), "size": [None, 1e-5]}
    (tmp_path / "config.json").write_text(json.dumps(config, indent=2))
    assert detector(head_model(tmp_path / "m.onnx", HEAD)).labels == ABC
