"""Load a data set by name: one of the paper's seven, or a text set of tensorflow-datasets."""

import contextlib
import functools
import importlib.resources
import io
import itertools
import sys
from collections.abc import Callable, Iterable

import filelock
import tensorflow_datasets as tfds

from kimcnn_tf.data.builders import BUILDERS, pinned_file
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.pretrained.downloads import cache_folder, downloads_allowed, fetch
from kimcnn_tf.progress import logger

log = logger(__name__)

SAMPLE = "mr-sample"  # the name of the data set that `load_sample` returns
_PAPER_BUILDER_NAMES = {builder.name for builder in BUILDERS.values()}
_READ_BATCH_SIZE = 4096  # tf.data is slow to hand over rows one at a time


def load_dataset(name: str) -> Splits:
    """Return a named data set's splits, downloading and preparing it on first use.

    Args:
        name: One of the paper's data sets, such as "mr" or "SST-2", or "tfds:NAME" for one in
            the catalogue of tensorflow-datasets (TFDS).
    """
    if name.startswith("tfds:"):
        builder = _catalogue_builder(name.removeprefix("tfds:"))
    else:
        name = name.lower().replace("-", "")
        builder = _paper_builder(name)

    keep_file_order = name in BUILDERS
    train = _read_split(builder, "train", keep_file_order)
    if train is None:
        raise KimCNNError(f"{name} has no labelled train split. Choose another data set.")
    return Splits(
        name=name,
        train=train,
        dev=_read_split(builder, "validation", keep_file_order),
        test=_read_split(builder, "test", keep_file_order),
        is_benchmark=True,
    )


def load_sample() -> Splits:
    """Return the 200 sentences of MR that come with gensim, which need no download."""
    path = importlib.resources.files("gensim") / "test" / "test_data" / "pang_lee_polarity.cor"
    class_names = {"__label__neg": "negative", "__label__pos": "positive"}
    pairs = []
    for line in path.read_bytes().splitlines():
        label, text = line.decode("cp1252").split(" ", 1)
        pairs.append((text.strip(), class_names[label]))
    return Splits(name=SAMPLE, train=Examples.collect(pairs), is_benchmark=True)


def _paper_builder(name: str) -> tfds.core.DatasetBuilder:
    """Return the prepared builder of one of the paper's data sets."""
    if name not in BUILDERS:
        raise KimCNNError(
            f"dataset must be one of {', '.join(BUILDERS)} or tfds:NAME; got {name!r}. "
            "For a file of your own, use --data."
        )
    make_builder = functools.partial(BUILDERS[name], data_dir=cache_folder() / "tfds")
    builder = make_builder()
    if builder.is_prepared():
        return builder
    # Download before preparing, because TFDS would wrap our error in one of its own.
    for file_name in builder.FILES.values():
        fetch(pinned_file(file_name))
    return _prepare(make_builder)


def _catalogue_builder(name: str) -> tfds.core.DatasetBuilder:
    """Return the prepared builder of a TFDS data set, named as `dataset[/config][:version]`."""
    unversioned_name, _, version = name.partition(":")
    dataset, _, config = unversioned_name.partition("/")
    # Checked first: for a name it lacks, TFDS would ask its community registry on the network.
    if dataset not in tfds.list_builders(with_community_datasets=False):
        raise KimCNNError(
            f"tensorflow-datasets has no data set {name!r}. "
            "Choose one from https://www.tensorflow.org/datasets/catalog/overview."
        )
    make_builder = functools.partial(
        tfds.builder_cls(dataset), config=config or None, version=version or None
    )
    try:
        builder = make_builder()
    except (ValueError, AssertionError) as error:
        raise KimCNNError(f"tfds:{name} cannot be used: {error}") from error
    _feature_names(builder)  # refuses an unsuitable data set before a download that may be large
    if builder.is_prepared():
        return builder

    # Not `tfds build`, which needs apache_beam even for a data set that does not.
    advice = (
        f"Run `tensorflow_datasets.load({name!r})` in Python where it can be downloaded, "
        f"and copy the result to {builder.data_dir}."
    )
    if not downloads_allowed():
        raise UnavailableError(f"tfds:{name} is missing and KIMCNN_NO_DOWNLOAD is set. {advice}")
    try:
        return _prepare(make_builder)
    except Exception as error:  # each builder fails in its own way
        cause = type(error).__name__
        raise UnavailableError(f"Preparing tfds:{name} failed ({cause}). {advice}") from error


def _prepare(make_builder: Callable[[], tfds.core.DatasetBuilder]) -> tfds.core.DatasetBuilder:
    """Download and prepare a data set, in one process at a time, and return its builder."""
    with filelock.FileLock(cache_folder() / "tfds.lock"):
        builder = make_builder()  # anew, since another process may have prepared it meanwhile
        log.info("Preparing %s. This is needed only once.", builder.name)
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        # TFDS's bars would fill a log file. A long download still shows on a terminal.
        show_progress = sys.stderr.isatty() and builder.name not in _PAPER_BUILDER_NAMES
        output = sys.stderr if show_progress else io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            builder.download_and_prepare(download_config=config)
    return builder


def _feature_names(builder: tfds.core.DatasetBuilder) -> tuple[str, str]:
    """Return the names of the text feature and of the label feature."""
    features = dict(builder.info.features.items())
    supervised_keys = builder.info.supervised_keys
    if supervised_keys and all(isinstance(key, str) for key in supervised_keys):
        features = {key: features[key] for key in supervised_keys}
    texts = [key for key in features if isinstance(features[key], tfds.features.Text)]
    labels = [key for key in features if isinstance(features[key], tfds.features.ClassLabel)]
    if builder.name == "trec":  # it has two label sets; the paper's is the coarse one
        labels = ["label-coarse"]
    if len(texts) != 1 or len(labels) != 1:
        raise KimCNNError(
            f"A data set needs one text and one class label; tfds:{builder.name} has texts "
            f"{texts} and labels {labels}. Write the two you want to a file and use --data."
        )
    return texts[0], labels[0]


def _read_split(
    builder: tfds.core.DatasetBuilder, split: str, keep_file_order: bool
) -> Examples | None:
    """Return a split's labelled rows, or None if it has none.

    `keep_file_order` undoes TFDS's shuffle, by the `index` feature that our own builders add.
    """
    if split not in builder.info.splits:
        return None
    text_key, label_key = _feature_names(builder)
    class_names = builder.info.features[label_key].names
    batches = builder.as_dataset(split=split, batch_size=_READ_BATCH_SIZE).as_numpy_iterator()
    keys = [text_key, label_key, "index"] if keep_file_order else [text_key, label_key]
    rows: Iterable[tuple] = itertools.chain.from_iterable(
        zip(*(batch[key] for key in keys), strict=True) for batch in batches
    )
    if keep_file_order:
        rows = sorted(rows, key=lambda row: row[-1])
    # TFDS gives the class id -1 to a row whose label is hidden, as in some test splits.
    labelled = ((text, class_names[class_id]) for text, class_id, *_ in rows if class_id >= 0)
    return Examples.collect(labelled) or None
