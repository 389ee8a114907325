"""Runs every signature through the C API that TF Serving loads with. TensorFlow is not imported.

Usage: python server_loader.py FOLDER REQUESTS.json
A request is {"input": tensor name, "outputs": {key: tensor name}, "values": [hex bytes]}.
"""

import ctypes
import importlib.util
import json
import sys
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

FLOAT, STRING, STRING_SIZE = 1, 7, 24

wheel = Path(importlib.util.find_spec("tensorflow").origin).parent
ctypes.CDLL(wheel / "libtensorflow_framework.so.2", ctypes.RTLD_GLOBAL)
library = ctypes.CDLL(wheel / "libtensorflow_cc.so.2", ctypes.RTLD_GLOBAL)


class Pointer(c_void_p):
    """As a result type, a subclass stays a pointer instead of becoming an int."""


class Output(ctypes.Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]


def call(name, *args, result=Pointer):
    function = getattr(library, f"TF_{name}")
    function.restype = result
    return function(*args)


def check():
    if call("GetCode", status, result=c_int):
        sys.exit(call("Message", status, result=c_char_p).decode())


def output(tensor_name):
    name, index = tensor_name.split(":")
    return Output(call("GraphOperationByName", graph, name.encode()), int(index))


def string_cells(tensor, count):
    return [Pointer(call("TensorData", tensor).value + STRING_SIZE * i) for i in range(count)]


def string_tensor(values):
    count = len(values)
    tensor = call("AllocateTensor", STRING, (c_int64 * 1)(count), 1, c_size_t(STRING_SIZE * count))
    for cell, value in zip(string_cells(tensor, count), values, strict=True):
        call("StringInit", cell)
        call("StringCopy", cell, value, c_size_t(len(value)))
    return tensor


def flat_values(tensor):
    count = call("TensorElementCount", tensor, result=c_int64)
    if call("TensorType", tensor, result=c_int) == FLOAT:
        return call("TensorData", tensor, result=POINTER(c_float))[:count]
    return [
        ctypes.string_at(
            call("StringGetDataPointer", cell), call("StringGetSize", cell, result=c_size_t)
        ).decode()
        for cell in string_cells(tensor, count)
    ]


def run(request):
    names = request["outputs"]
    feed = string_tensor([bytes.fromhex(value) for value in request["values"]])
    fetches, results = (Output * len(names))(*map(output, names.values())), (Pointer * len(names))()
    inputs = byref(output(request["input"])), byref(feed), 1
    call("SessionRun", session, None, *inputs, fetches, results, len(names), None, 0, None, status)
    check()
    return dict(zip(names, map(flat_values, results), strict=True))


status, graph, tags = call("NewStatus"), call("NewGraph"), (c_char_p * 1)(b"serve")
options, folder = call("NewSessionOptions"), sys.argv[1].encode()
session = call("LoadSessionFromSavedModel", options, None, folder, tags, 1, graph, None, status)
check()
print(json.dumps([run(request) for request in json.loads(Path(sys.argv[2]).read_bytes())]))
assert "tensorflow" not in sys.modules
