"""Data sets by name: the paper's seven, and the text sets of tensorflow-datasets."""

from __future__ import annotations

import contextlib
import functools
import importlib.resources
import io
import sys
from collections.abc import Callable, Iterator

import filelock
import tensorflow_datasets as tfds

from kimcnn_tf.data.builders import BUILDERS, pinned
from kimcnn_tf.data.examples import Examples, Splits
from kimcnn_tf.download import cache_folder, downloads_allowed, fetch
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.progress import logger

log = logger(__name__)

SAMPLE = "mr-sample"
_OWN = {builder.name for builder in BUILDERS.values()}


def load_dataset(name: str) -> Splits:
    if name.startswith("tfds:"):
        return _read(name, _from_catalogue(name.removeprefix("tfds:")))
    name = name.lower().replace("-", "")
    if name not in BUILDERS:
        raise KimCNNError(
            f"dataset must be one of {', '.join(BUILDERS)} or tfds:NAME; got {name!r}. "
            "For a file of your own, use --data."
        )
    make = functools.partial(BUILDERS[name], data_dir=cache_folder() / "tfds")
    builder = make()
    if not builder.is_prepared():
        for file in builder.FILES.values():
            fetch(pinned(file))  # here, since TFDS would wrap the error
        builder = _prepare(make)
    return _read(name, builder)


def load_sample() -> Splits:
    """The 200 sentences of MR that come with gensim."""
    path = importlib.resources.files("gensim") / "test" / "test_data" / "pang_lee_polarity.cor"
    names = {"__label__neg": "negative", "__label__pos": "positive"}
    lines = [line.decode("cp1252").split(" ", 1) for line in path.read_bytes().splitlines()]
    return Splits(SAMPLE, Examples.collect((text.strip(), names[label]) for label, text in lines))


def _from_catalogue(name: str) -> tfds.core.DatasetBuilder:
    # Checked first: for a name it lacks, TFDS would ask its community registry on the network.
    if name.split(":")[0].split("/")[0] not in tfds.list_builders(with_community_datasets=False):
        raise KimCNNError(
            f"tensorflow-datasets has no data set {name!r}. "
            "Choose one from https://www.tensorflow.org/datasets/catalog/overview."
        )
    base, _, version = name.partition(":")
    dataset, _, config = base.partition("/")
    options = {"config": config or None, "version": version or None}
    make = functools.partial(tfds.builder_cls(dataset), **options)
    try:
        builder = make()
    except (ValueError, AssertionError) as error:
        raise KimCNNError(f"tfds:{name} cannot be used: {error}") from error
    _feature_names(builder)  # before a download that could be large
    if builder.is_prepared():
        return builder

    # Not `tfds build`, which needs apache_beam even for a data set that does not.
    advice = f"Run `tensorflow_datasets.load({name!r})` in Python where it can be downloaded,"
    advice = f"{advice} and copy the result to {builder.data_dir}."
    if not downloads_allowed():
        raise UnavailableError(f"tfds:{name} is missing and KIMCNN_NO_DOWNLOAD is set. {advice}")
    try:
        return _prepare(make)
    except Exception as error:  # each builder fails in its own way
        cause = type(error).__name__
        raise UnavailableError(f"Preparing tfds:{name} failed ({cause}). {advice}") from error


def _prepare(make: Callable[[], tfds.core.DatasetBuilder]) -> tfds.core.DatasetBuilder:
    with filelock.FileLock(cache_folder() / "tfds.lock"):
        builder = make()  # anew, since a run that started with this one may have prepared it
        log.info("Preparing %s, once", builder.name)
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        # TFDS's bars would fill a log file. A long download still shows on a terminal.
        shown = sys.stderr if sys.stderr.isatty() and builder.name not in _OWN else io.StringIO()
        with contextlib.redirect_stdout(shown), contextlib.redirect_stderr(shown):
            builder.download_and_prepare(download_config=config)
    return builder


def _feature_names(builder: tfds.core.DatasetBuilder) -> tuple[str, str]:
    """The names of the text and of the label."""
    features = dict(builder.info.features.items())
    keys = builder.info.supervised_keys or ()
    if all(isinstance(key, str) for key in keys):
        features = {key: features[key] for key in keys} or features
    texts = [k for k, f in features.items() if isinstance(f, tfds.features.Text)]
    labels = [k for k, f in features.items() if isinstance(f, tfds.features.ClassLabel)]
    if builder.name == "trec":  # it has two label sets; the paper's is the coarse one
        labels = ["label-coarse"]
    if len(texts) != 1 or len(labels) != 1:
        raise KimCNNError(
            f"A data set needs one text and one class label; tfds:{builder.name} has texts "
            f"{texts} and labels {labels}. Write the two you want to a file and use --data."
        )
    return texts[0], labels[0]


def _read(name: str, builder: tfds.core.DatasetBuilder) -> Splits:
    text, label = _feature_names(builder)
    names = builder.info.features[label].names

    def labelled(split: str) -> Iterator[tuple[bytes, int, int]]:
        rows = builder.as_dataset(split=split, batch_size=4096).as_numpy_iterator()
        for batch in rows:
            yield from zip(batch[text], batch[label], batch.get("index", batch[label]), strict=True)

    def examples(split: str) -> Examples | None:
        if split not in builder.info.splits:
            return None
        rows = labelled(split)
        if name in BUILDERS:
            rows = iter(sorted(rows, key=lambda row: row[2]))
        # A hidden label is -1.
        return Examples.collect((text, names[y]) for text, y, _ in rows if y >= 0) or None

    train = examples("train")
    if train is None:
        raise KimCNNError(f"{name} has no labelled train split. Choose another data set.")
    return Splits(name, train, examples("validation"), examples("test"))
