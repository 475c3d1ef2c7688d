import os

import numpy as np
import onnx
import onnx.parser
import pytest
from agreement import assert_agrees, reference
from onnx import helper, numpy_helper

import foveal

X = np.arange(-2, 2, dtype=np.float32)


def parse(text, opset=13, domains=()):
    imports = "".join(f', "{domain}": 1' for domain in domains)
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}{imports}]> g {text}'
    )


@pytest.fixture
def load(tmp_path):
    def load(model):
        (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        return foveal.Engine(tmp_path / "m.onnx", device="cpu")

    return load


def test_nodes_may_come_in_any_order_with_constants_in_any_form(load):
    model = parse("""(float[4] x, float[4] w) => (float[4] y) <float[4] w = {1,2,3,4}> {
        y = Add(scaled, listed)
        scaled = Mul(shifted, two)
        listed = Constant<value_floats = [1.0, 0.0, 1.0, 0.0]>()
        shifted = Add(x, w)
        two = Constant<value_float = 2.0>() }""")
    engine = load(model)
    assert [given.name for given in engine.inputs] == ["x"]
    assert engine.run({"x": X})["y"].tolist() == [-1, 2, 7, 10]


def test_local_functions_and_nested_captures_run(load):
    model = parse(
        """(float[4] x, bool c) => (float[4] y) <float k = {3}> {
          doubled = local.Twice(x)
          y = If(c) <else_branch = e () => (float[4] r) { r = Neg(x) },
                     then_branch = t () => (float[4] r) {
            r = If(c) <then_branch = tt () => (float[4] s) { s = Mul(doubled, k) },
                       else_branch = te () => (float[4] s) { s = Abs(x) }> }> }
        <domain: "local", opset_import: ["": 13]> Twice (a) => (b) { b = Add(a, a) }""",
        domains=["local"],
    )
    engine = load(model)
    assert_agrees(engine.run({"x": X, "c": np.array(True)})["y"], X * 6)
    assert_agrees(engine.run({"x": X, "c": np.array(False)})["y"], -X)


def test_opset_7_is_upgraded(load):
    model = parse(
        """(float[1,1,2,2] x) => (float[1,1,4,4] y) <float[1] one = {1}> {
          n = BatchNormalization<spatial = 1>(x, one, one, one, one)
          y = Upsample<scales = [1.0, 1.0, 2.0, 2.0]>(n) }""",
        opset=7,
    )
    feeds = {"x": X.reshape(1, 1, 2, 2)}
    assert_agrees(load(model).run(feeds), reference(model, feeds))


def test_declared_shapes_are_only_hints(load):
    model = parse("(float[4] x) => (float[7,7] y) <float[9] n> { n = Neg(x)  y = Neg(n) }")
    assert_agrees(load(model).run({"x": X})["y"], X)


def test_results_never_share_memory_with_inputs_or_weights(load):
    engine = load(parse("(float[4] x) => (float[4] x, float[2] w) <float[2] w = {1,2}> {}"))
    feed = X.copy()
    for result in engine.run({"x": feed}).values():
        result[...] = 9
    assert feed.tolist() == X.tolist()
    assert engine.run({"x": feed})["w"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("body", "opset", "kind", "message"),
    [
        ("a = Foo(x)  y = mine.Bar(a)", 13, foveal.Unsupported, "operators: Foo, mine::Bar"),
        ("y = foveal.Preprocess(x)", 13, foveal.InvalidInput, 'may not use the domain "foveal"'),
        ("y = Relu<slope = 1>(x)", 13, foveal.InvalidInput, r'"y" \(Relu\).*attribute: slope'),
        ("y = Add(x)", 13, foveal.InvalidInput, r'"y" \(Add\)'),
        ("y = Add(x, z)", 13, foveal.InvalidInput, 'nothing defines "z"'),
        ("a = Neg(y)  y = Add(x, a)", 13, foveal.InvalidInput, "cycle"),
        ("y = Neg(x)  y = Abs(x)", 13, foveal.InvalidInput, '"y" is defined twice'),
        ("y = Add<broadcast = 1>(x, x)", 6, foveal.Unsupported, "opset 6 is too old"),
        ("y = Neg(x)", 99, foveal.Unsupported, "opset 99"),
        ('y = Constant<value = string[1] {"a"}>()', 13, foveal.Unsupported, "STRING"),
        ("y = Constant<value = float[9] {1,2}>()", 13, foveal.InvalidInput, r"2 values.*\[9\]"),
        ("y, b, c, d = EfficientNMS_TRT<top = 1>(x, x)", 13, foveal.InvalidInput, "attribute top"),
    ],
)
def test_a_bad_model_gets_one_clear_line(load, body, opset, kind, message):
    with pytest.raises(kind, match=message) as caught:
        load(parse(f"(float[4] x) => (float[4] y) {{ {body} }}", opset, ["mine", "foveal"]))
    assert "m.onnx" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_functions_may_not_recurse_or_explode(load):
    def chain(count, last):
        header = '<domain: "l", opset_import: ["": 13, "l": 1]>'
        functions = [
            f"{header} F{i} (a) => (b) {{ c = l.F{i + 1}(a)  b = l.F{i + 1}(c) }}"
            for i in range(count)
        ]
        functions.append(f"{header} F{count} (a) => (b) {{ b = {last}(a) }}")
        text = "(float[4] x) => (float[4] y) { y = l.F0(x) }" + " ".join(functions)
        return parse(text, domains=["l"])

    with pytest.raises(foveal.InvalidInput, match="call themselves"):
        load(chain(1, "l.F0"))
    with pytest.raises(foveal.InvalidInput, match="expand past the limit"):
        load(chain(40, "Neg"))


def test_subgraphs_nest_only_to_the_limit(load):
    def nested(depth):
        body = "r0 = Neg(x)"
        for i in range(depth):
            other = f"else_branch = e () => (float[4] s{i}) {{ s{i} = Abs(x) }}"
            body = f"r{i + 1} = If(c) <{other}, then_branch = t () => (float[4] r{i}) {{{body}}}>"
        return parse(f"(float[4] x, bool c) => (float[4] r{depth}) {{ {body} }}")

    load(nested(16))
    with pytest.raises(foveal.InvalidInput, match="nest past the limit of 16"):
        load(nested(17))


def test_an_endless_loop_stops_at_the_limit(load):
    model = parse("""(bool c) => (bool y) {
        y = Loop("", c, c) <body = b (int64 i, bool go, bool v) => (bool again, bool kept) {
          again = Identity(go)  kept = Identity(v) }> }""")
    with pytest.raises(foveal.InvalidInput, match="limit of 1000000 trips"):
        load(model).run({"c": np.array(True)})


def external_model(location, **entries):
    model = parse("(float[4] x) => (float[4] y) { y = Add(x, w) }")
    weights = model.graph.initializer.add()
    weights.CopyFrom(numpy_helper.from_array(X, "w"))
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weights.external_data.add(key=key, value=str(value))
    return model


def test_external_data_is_read_from_the_models_folder(load, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "w.bin").write_bytes(b"skip" + X.tobytes() + b"tail")
    engine = load(external_model("data/w.bin", offset=4, length=16))
    engine.save(tmp_path / "m.foveal")
    (tmp_path / "data" / "w.bin").unlink()
    for runnable in (engine, foveal.Engine(tmp_path / "m.foveal", device="cpu")):
        assert_agrees(runnable.run({"x": X})["y"], 2 * X)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("../outside/w.bin", {}, "not inside the model's folder"),
        ("{outside}/w.bin", {}, "not inside the model's folder"),
        ("soft.bin", {}, "is a link"),
        ("folder/w.bin", {}, "is a link"),
        ("pipe", {}, "not a file"),
        ("missing.bin", {}, "missing.bin"),
        ("w.bin", {"offset": 4, "length": 16}, "too few"),
        ("w.bin", {"length": 2**62}, "too few"),
        ("w.bin", {"offset": -1}, "not a size"),
        ("w.bin", {"length": 8}, "it has 8 bytes"),
    ],
)
def test_other_external_data_is_refused(tmp_path, location, entries, message):
    inside, outside = tmp_path / "inside", tmp_path / "outside"
    for folder in (inside, outside):
        folder.mkdir()
        (folder / "w.bin").write_bytes(X.tobytes())
    (inside / "soft.bin").symlink_to(outside / "w.bin")
    (inside / "folder").symlink_to(outside)
    os.mkfifo(inside / "pipe")
    model = external_model(location.format(outside=outside), **entries)
    (inside / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(foveal.Error, match=message):
        foveal.Engine(inside / "m.onnx", device="cpu")


@pytest.mark.parametrize("link", ["hard", "inside", "with the model"])
def test_external_data_may_be_linked(tmp_path, link):
    folder, store = (
        tmp_path / "folder",
        tmp_path / ("folder/store" if link == "inside" else "store"),
    )
    folder.mkdir()
    store.mkdir()
    (store / "w.bin").write_bytes(X.tobytes())
    (store / "m.onnx").write_bytes(external_model("w.bin").SerializeToString())
    (os.link if link == "hard" else os.symlink)(store / "w.bin", folder / "w.bin")
    (os.symlink if link == "with the model" else os.link)(store / "m.onnx", folder / "m.onnx")
    assert_agrees(foveal.Engine(folder / "m.onnx", device="cpu").run({"x": X})["y"], 2 * X)


def test_external_data_may_be_past_2_gib(tmp_path):
    model = parse("""(int64[2] i, bool c) => (float[2] y) { y = If(c) <
        then_branch = t () => (float[2] a) { a = Gather(w, i) },
        else_branch = e () => (float[2] b) { b = Cast<to=1>(i) }> }""")
    model.graph.initializer.extend(external_model("w.bin").graph.initializer)
    count = model.graph.initializer[0].dims[0] = 2**29 + len(X)
    with open(tmp_path / "w.bin", "wb") as file:
        file.seek(2**31)
        file.write(X.tobytes())
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    engine = foveal.Engine(tmp_path / "m.onnx", device="cpu")
    assert engine.run({"i": np.array([7, count - 1]), "c": np.array(True)})["y"].tolist() == [0, 1]


def test_oversized_metadata_is_refused(load):
    model = parse("(float[4] x) => (float[4] y) { y = Neg(x) }")
    helper.set_model_props(model, {"notes": "x" * (17 << 20)})
    with pytest.raises(foveal.InvalidInput, match="metadata is past the limit"):
        load(model)


def test_a_failure_inside_onnx_runtime_is_one_quiet_line(load, capfd):
    engine = load(parse("(float[4] x, int64[1] s) => (float[N] y) { y = Reshape(x, s) }"))
    with pytest.raises(foveal.InvalidInput, match=r'node "y" \(Reshape\): The input tensor cannot'):
        engine.run({"x": X, "s": np.array([5])})
    assert capfd.readouterr().err == ""
