"""Every public name is documented, and its example runs."""

import doctest
import inspect

import pytest

import kimcnn_tf
from kimcnn_tf import TextClassifier, Vocabulary
from kimcnn_tf.config import CHOICES, resolve

pytestmark = pytest.mark.usefixtures("without_saved_model")


@pytest.mark.parametrize("name", kimcnn_tf.__all__)
def test_the_example_in_the_docstring(name):
    docstring = inspect.getdoc(getattr(kimcnn_tf, name))
    example = doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert results.attempted and not results.failed


@pytest.mark.parametrize("cls", [TextClassifier, Vocabulary])
def test_each_method_describes_its_arguments_and_its_result(cls):
    for name, method in inspect.getmembers(cls, inspect.isroutine):
        is_public = not name.startswith(("_", "set_")) and not name.endswith("_")
        if name not in vars(cls) or not (is_public or name == "__init__"):
            continue
        docstring = cls.__doc__ if name == "__init__" else method.__doc__
        if name == "__init__":
            assert "Attributes:" in docstring
        elif inspect.signature(method).return_annotation not in (None, "None"):
            assert "Returns:" in docstring, name
        for argument in inspect.signature(method).parameters.keys() - {"self"}:
            assert f"{argument}: " in docstring, (name, argument)


def test_each_choice_is_a_flag_and_an_argument(kimcnn):
    flags = kimcnn("train", "--help-all").out
    for name in CHOICES:
        assert f"--{name.replace('_', '-')}" in flags
        assert TextClassifier().get_params()[name] is None
        assert TextClassifier(**{name: "chosen"}).get_params()[name] == "chosen"
    assert resolve(max_norm=None).max_norm == 3
    assert resolve(max_norm="off").max_norm == "off"
    assert None not in vars(resolve()).values()
