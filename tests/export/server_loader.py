"""Run a SavedModel through the C API that TF Serving loads with, without importing TensorFlow.

Usage: python server_loader.py FOLDER REQUESTS.json

The file holds a list of requests, each of the form
{"input": tensor name, "outputs": {key: tensor name}, "values": [hex bytes]}.
The script prints a JSON list that has each request's outputs, flattened, by key.
"""

import ctypes
import importlib.util
import json
import sys
from ctypes import POINTER, byref, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

C_TYPES = {1: c_float, 10: c_bool}  # TF_FLOAT and TF_BOOL in the C API
STRING = 7  # TF_STRING
STRING_SIZE = 24  # sizeof(TF_TString)

wheel = Path(importlib.util.find_spec("tensorflow").origin).parent
ctypes.CDLL(wheel / "libtensorflow_framework.so.2", ctypes.RTLD_GLOBAL)
library = ctypes.CDLL(wheel / "libtensorflow_cc.so.2", ctypes.RTLD_GLOBAL)


class Pointer(c_void_p):
    """As a result type, a subclass stays a pointer instead of becoming an int."""


class Output(ctypes.Structure):
    """TF_Output, which names one output of an operation."""

    _fields_ = [("operation", c_void_p), ("index", c_int)]


def call(name, *args, result=Pointer):
    """Call the C function TF_<name>, whose result has the given type."""
    function = getattr(library, f"TF_{name}")
    function.restype = result
    return function(*args)


def exit_on_error():
    """Exit with TensorFlow's message if the last call failed."""
    if call("GetCode", status, result=c_int):
        sys.exit(call("Message", status, result=c_char_p).decode())


def find_output(tensor_name):
    """Return the graph's tensor that has a name such as "text:0"."""
    name, index = tensor_name.split(":")
    return Output(call("GraphOperationByName", graph, name.encode()), int(index))


def string_cells(tensor, count):
    """Return a pointer to each string in a tensor."""
    address = call("TensorData", tensor).value
    return [Pointer(address + STRING_SIZE * i) for i in range(count)]


def string_tensor(values):
    """Return a new one-dimensional tensor of the given bytes."""
    count = len(values)
    tensor = call("AllocateTensor", STRING, (c_int64 * 1)(count), 1, c_size_t(STRING_SIZE * count))
    for cell, value in zip(string_cells(tensor, count), values, strict=True):
        call("StringInit", cell)
        call("StringCopy", cell, value, c_size_t(len(value)))
    return tensor


def flat_values(tensor):
    """Return a float, bool or string tensor's values as a flat list."""
    count = call("TensorElementCount", tensor, result=c_int64)
    c_type = C_TYPES.get(call("TensorType", tensor, result=c_int))
    if c_type:
        return call("TensorData", tensor, result=POINTER(c_type))[:count]
    return [
        ctypes.string_at(
            call("StringGetDataPointer", cell), call("StringGetSize", cell, result=c_size_t)
        ).decode()
        for cell in string_cells(tensor, count)
    ]


def run(request):
    """Run one request in the session, and return its outputs by key."""
    names = request["outputs"]
    input_tensor = string_tensor([bytes.fromhex(value) for value in request["values"]])
    fetches = (Output * len(names))(*map(find_output, names.values()))
    results = (Pointer * len(names))()
    call(
        "SessionRun",
        session,
        None,  # no run options
        byref(find_output(request["input"])),
        byref(input_tensor),
        1,  # input
        fetches,
        results,
        len(names),
        None,  # no target operations
        0,
        None,  # no run metadata
        status,
    )
    exit_on_error()
    return {key: flat_values(result) for key, result in zip(names, results, strict=True)}


folder = sys.argv[1].encode()
requests = json.loads(Path(sys.argv[2]).read_bytes())
status = call("NewStatus")
graph = call("NewGraph")
options = call("NewSessionOptions")
tags = (c_char_p * 1)(b"serve")
session = call("LoadSessionFromSavedModel", options, None, folder, tags, 1, graph, None, status)
exit_on_error()
print(json.dumps([run(request) for request in requests]))
assert "tensorflow" not in sys.modules
