"""ONNX's own node test cases, for every operator in docs/operators.md."""

import collections
import copy
import importlib
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from agreement import assert_agrees, reference
from onnx.backend.test.case import node as onnx_cases

import foveal

PAGE = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
# Each operator, and the forms of it that are left to the CPU.
TABLE = {
    name: cells.split("|")[-1].strip()
    for names, cells in re.findall(r"^\| ([A-Z]\w*(?:, [A-Z]\w*)*) \|(.*)\|$", PAGE, re.MULTILINE)
    for name in names.split(", ")
}
TYPES = {onnx.TensorProto.BFLOAT16} | {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code))
    for code in ("?", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}
# These do not count as passed, and must agree with ONNX Runtime instead.
DISPUTED = {
    # It counts what ceil_mode reaches past the padding. ONNX Runtime and PyTorch do not.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # It is computed with fp16 at every step, which moves it by two units in the last place.
    "test_attention_4d_causal_fp16",
}
if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24):
    # Until 1.24 these aligned the corners of an output whose size was not yet rounded down.
    DISPUTED |= {f"test_resize_downsample_scales_{m}_align_corners" for m in ("linear", "cubic")}
# The only cases that may fall back. Each is a form that the page leaves to the CPU.
ON_THE_CPU = set((Path(__file__).parents[1] / "data" / "node_cases_on_cpu.txt").read_text().split())
ON_THE_EMULATOR = {"cumsum", "gathernd", "loop", "onehot", "qlinearmatmul", "scatternd", "tile"}


def case_modules():
    """A module makes its cases when it is imported, so each test imports only its own."""
    for path in sorted(Path(onnx_cases.__file__).parent.glob("[a-z]*.py")):
        if TABLE.keys() & set(re.findall(r'"(\w+)"', path.read_text())):
            marks = [pytest.mark.emulated] if path.stem in ON_THE_EMULATOR else []
            yield pytest.param(path.stem, marks=marks)


def cases_in(module):
    known = len(onnx_cases._NodeTestCases)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module(f"{onnx_cases.__name__}.{module}")
    return [
        case
        for case in onnx_cases._NodeTestCases[known:]
        if "_expanded" not in case.name and all(n.op_type in TABLE for n in case.model.graph.node)
    ]


def has_tensor_types(graph):
    """False for strings, sequences, optionals, float8 and the types of under 8 bits."""
    values = [*graph.input, *graph.output]
    return all(value.type.tensor_type.elem_type in TYPES for value in values)


def by_name(values, arrays):
    return {
        value.name: onnx.numpy_helper.to_array(array)
        if isinstance(array, onnx.TensorProto)
        else np.asarray(array)
        for value, array in zip(values, arrays, strict=True)
    }


def with_feeds(case, count):
    """The model and its feeds. Inputs after the first `count` become constants."""
    model = copy.deepcopy(case.model)
    feeds = by_name(model.graph.input, case.data_sets[0][0])
    for value in model.graph.input[count:]:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(feeds.pop(value.name), value.name)
        )
    del model.graph.input[count:]
    return model, feeds


def outcome_of(case, device, folder, count):
    graph = case.model.graph
    if not has_tensor_types(graph):
        return "not run for their types"
    path = folder / f"{case.name}.onnx"
    model, feeds = with_feeds(case, count)
    onnx.save(model, path)
    ((_, outputs),) = case.data_sets
    try:
        engine = foveal.Engine(path, device=device, precision="fp32", effort="quick", strict=True)
        got = engine.run(feeds)
    except foveal.Unsupported:
        if case.name in ON_THE_CPU and any(TABLE[node.op_type] for node in graph.node):
            return "fell back"
        raise
    except foveal.InvalidInput as error:
        # The onnx package may be newer than the libonnx whose schemas check a model.
        if re.search("Unrecognized attribute|Gemm.* are not matrices", str(error)):
            return "refused as too new"
        raise
    if case.name in DISPUTED:
        assert_agrees(got, reference(path, feeds))
        return "agreed with ONNX Runtime instead"
    for name, want in by_name(graph.output, outputs).items():
        rtol = case.rtol
        if want.dtype.name == "bfloat16":
            # ONNX's own runner allows this much. foveal returns bfloat16 as float32.
            want, rtol = want.astype(np.float32), max(rtol, 2**-6)
        assert (got[name].dtype, got[name].shape) == (want.dtype, want.shape), name
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got[name], want, rtol, case.atol, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], want, err_msg=name)
    return "passed"


@pytest.mark.parametrize("module", list(case_modules()))
def test_node_cases(module, cuda, tmp_path, record_property):
    names, failures = collections.defaultdict(list), []
    for case in cases_in(module):
        try:
            inputs = len(case.model.graph.input)
            outcome = outcome_of(case, cuda, tmp_path, inputs)
            # Real models hold weights, axes and sizes as constants, which take other paths.
            if outcome == "passed" and inputs > 1:
                outcome = outcome_of(case, cuda, tmp_path, 1)
        except (AssertionError, foveal.Error) as error:
            outcome = "failed"
            failures.append(f"{case.name}: {type(error).__name__}: {str(error).strip()[:700]}")
        names[outcome].append(case.name.removeprefix("test_"))
    record_property("onnx_node_cases", dict(names))
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    if not names["passed"]:
        pytest.skip("none of its cases runs on the GPU")


def test_the_page_lists_the_operators_that_the_code_has(cli):
    table = cli("operators").stdout
    assert "| MaxPool |" in table
    assert {"Loop", "MaxPool", "QLinearConv"} <= TABLE.keys()
    assert PAGE.endswith(table), "docs/operators.md must end with the output of `foveal operators`"
