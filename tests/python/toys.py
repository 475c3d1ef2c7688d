"""Small models for the engine's tests, in ONNX's text syntax."""

import numpy as np
import onnx
from agreement import reference
from onnx import numpy_helper, parser

import foveal


def write_model(folder, text, opset=17, name="model.onnx", **weights):
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : {opset}, "acme" : 1]> toy {text}'
    )
    for key, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), key))
    onnx.save(model, folder / name)
    return folder / name


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def classifier(folder, batch="N", size="8,8", name="model.onnx", scale=1):
    """x [batch,3,size] to y [batch,5], through the Reshape to a constant that exporters write."""
    return write_model(
        folder,
        f"""(float[{batch},3,{size}] x) => (float[{batch},5] y) {{
            c = Conv<pads = [1,1,1,1]>(x, w, b)
            r = Relu(c)
            p = GlobalAveragePool(r)
            f = Reshape(p, flat)
            y = Gemm(f, m)
        }}""",
        name=name,
        w=noise(8, 3, 3, 3),
        b=noise(8),
        m=noise(8, 5) * np.float32(scale),
        flat=[batch if isinstance(batch, int) else 0, -1],
    )


def open_engine(model, device, **options):
    return foveal.Engine(
        model, **{"device": device, "effort": "quick", "precision": "fp32"} | options
    )


def each_alone(model, x, batch=1):
    """The reference result of each row of `x`, in a batch that holds nothing else."""
    return np.array([reference(model, {"x": np.stack([row] * batch)})["y"][0] for row in x])


def assert_one_line(result, *parts):
    """The command ran nothing, and said why in one line that holds every part."""
    __tracebackhide__ = True
    errors = [line for line in result.stderr.splitlines() if line.startswith("foveal: error: ")]
    assert (result.returncode, result.stdout, len(errors)) == (2, "", 1), result.stderr
    assert result.stderr.endswith(errors[0] + "\n")
    for part in parts:
        assert str(part) in errors[0]
