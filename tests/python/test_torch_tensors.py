"""PyTorch's tensors in and out. The ordering tests stall a stream, so that a missing wait shows."""

import numpy as np
import onnx
import pytest
from onnx import helper

import foveal

torch = pytest.importorskip("torch")

SIZE = 4096
STALL_CYCLES = 200_000_000


class Plain:
    """Hides the C exchange table, as libraries without one do."""

    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__


def negator(folder, device, kind=onnx.TensorProto.FLOAT):
    x, y = (helper.make_tensor_value_info(name, kind, [2, SIZE]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negator", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "negator.onnx")
    return foveal.Engine(folder / "negator.onnx", device=device, precision="fp32", effort="quick")


@pytest.fixture
def engine(tmp_path, cuda):
    engine = negator(tmp_path, cuda)
    # A first run or allocation may wait for the whole GPU, which would hide a race.
    for stream in (None, torch.cuda.current_stream()):
        held = [engine.run({"x": filled(0)}, stream=stream) for _ in range(4)]
        torch.from_dlpack(held[0]["y"]).clone()
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    return engine


def filled(value):
    return torch.full((2, SIZE), float(value), device="cuda")


def values(tensor):
    return tensor.unique().tolist()


@pytest.mark.parametrize("wrap", [lambda x: x, Plain], ids=["table", "plain"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_strided_tensors(tmp_path, device, wrap, dtype):
    engine = negator(tmp_path, device, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    x = torch.rand(SIZE + 1, 2, device=device, dtype=getattr(torch, dtype))[1:].T
    y = engine.run({"x": wrap(x)})["y"]
    assert isinstance(y, np.ndarray if device == "cpu" else foveal.DeviceArray)
    assert torch.equal(torch.from_dlpack(y), -x)


def test_tensors_that_need_gradients_are_read(tmp_path):
    x = torch.rand(2, SIZE, requires_grad=True)
    np.testing.assert_array_equal(negator(tmp_path, "cpu").run({"x": x})["y"], -x.detach().numpy())


def test_a_view_that_is_negated_by_a_flag_keeps_its_sign(tmp_path, device):
    z = torch.randn(2, SIZE, dtype=torch.complex64, device=device)
    assert z.conj().imag.is_neg()
    y = negator(tmp_path, device).run({"x": z.conj().imag})["y"]
    assert torch.equal(torch.from_dlpack(y), z.imag)


def test_unreadable_tensors_are_named(tmp_path):
    engine = negator(tmp_path, "cpu")
    for x in (torch.eye(2).to_sparse(), torch.zeros(2, SIZE, dtype=torch.complex64)):
        with pytest.raises(foveal.InvalidInput, match="input 'x'"):
            engine.run({"x": x})


@pytest.mark.parametrize("wrap", [lambda x: x, Plain], ids=["table", "plain"])
@pytest.mark.parametrize("where", ["none", "same", "other"])
def test_a_run_waits_for_its_input(engine, wrap, where):
    producer, other, x = torch.cuda.Stream(), torch.cuda.Stream(), filled(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(STALL_CYCLES)
        x.fill_(1)
        y = engine.run({"x": wrap(x)}, stream={"same": producer, "other": other}.get(where))["y"]
    assert np.unique(y.numpy()).tolist() == [-1]


def test_a_consumer_waits_for_the_result(engine):
    stream, x = torch.cuda.Stream(), filled(2)
    engine.run({"x": filled(0)}, stream=stream)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(STALL_CYCLES)
    y = engine.run({"x": x}, stream=stream)["y"]
    assert not stream.query(), "the call waited for its stream"
    assert values(torch.from_dlpack(y)) == [-2]


def test_a_result_is_not_recycled_under_a_queued_read(engine):
    reader, copy, later = torch.cuda.Stream(), filled(0), filled(4)
    y = engine.run({"x": filled(3)})["y"]
    with torch.cuda.stream(reader):
        torch.cuda._sleep(STALL_CYCLES)
        copy.copy_(torch.from_dlpack(y))
    del y
    for _ in range(8):
        engine.run({"x": later})
    reader.synchronize()
    assert values(copy) == [-3]


@pytest.mark.parametrize("wrap", [lambda x: x, Plain], ids=["table", "plain"])
@pytest.mark.parametrize("current", [False, True], ids=["other", "current"])
def test_an_input_is_not_recycled_under_a_queued_run(engine, wrap, current):
    stream, x = torch.cuda.Stream(), filled(5)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(STALL_CYCLES)
    with torch.cuda.stream(stream if current else None):
        y = engine.run({"x": wrap(x)}, stream=stream)["y"]
    del x
    usurpers = [filled(6) for _ in range(8)]
    assert values(torch.from_dlpack(y)) == [-5] and values(usurpers[0]) == [6]
