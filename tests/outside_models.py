"""Models from elsewhere for the `gated` workspace, whose AC is (4 × NAC)²."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

#: With no library, so that it starts at once. Its last argument is a fault to commit.
SCRIPT = """
import array, gzip, os, struct, sys, time
given, answer, fault = sys.argv[1:]
raw = bytearray(gzip.open(given).read())
start = int(struct.unpack_from("f", raw, 108)[0])
gain = float(open("gain.txt").read())
open("gain.txt", "w").write("0")  # which the next scan must not see
values = [gain * (4 * value) ** 2 for value in array.array("f", raw[start:])]
if fault == "crash":
    sys.exit("no licence")
if fault == "hang":
    time.sleep(60)
if fault == "grid":
    struct.pack_into("h", raw, 46, 39)
    values = values[: 28 * 20 * 39]
if fault == "ct":
    values = [40 if value else -1000 for value in values]
if fault == "look":
    sys.exit(" ".join([*os.listdir(os.path.dirname(given)), *os.listdir(), os.getenv("PETGATE_TOKEN", "")]))
if fault != "silent":
    gzip.open(answer, "wb", 1).write(raw[:start] + array.array("f", values).tobytes())
"""


def write_command(root, name="vendor", fault="none", more="trained_on: []"):
    (files := root / "models" / name).mkdir(exist_ok=True)
    (files / "predict.py").write_text(SCRIPT)
    (files / "gain.txt").write_text("1.001")
    command = f"[python, -S, predict.py, {{input}}, {{output}}, {fault}]"
    (root / "models" / f"{name}.yaml").write_text(f"command: {command}\nfiles: {name}/\n{more}\n")


def write_graph(file, shape=(1, 1, "x", "y", "z"), factor=16 * 1.001):
    """It squares its input, and multiplies by a factor, which may be an array."""
    given, answer = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    nodes = [helper.make_node("Mul", ["x", "x"], ["square"]), helper.make_node("Mul", ["square", "k"], ["y"])]
    graph = helper.make_graph(
        nodes, "g", [given], [answer], [numpy_helper.from_array(np.float32(factor), "k")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    file.write_bytes(model.SerializeToString())
    return file
