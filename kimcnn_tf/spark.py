"""Score a Spark DataFrame. This module needs the `spark` extra.

The driver packs the model into an archive, which Spark sends to each executor once. There, each
Python worker loads the unpacked files once.
"""

import functools
import os
import threading
import zipfile
from collections.abc import Sequence
from pathlib import Path

from kimcnn_tf.errors import KimCNNError, UnavailableError

try:
    import pandas as pd
    import pyarrow as pa
    from pyspark import SparkContext, SparkFiles
    from pyspark.sql import DataFrame, functions, types
except ImportError as error:
    raise UnavailableError(
        f"kimcnn_tf.spark needs pyspark, pandas and pyarrow ({error}). Install the `spark` extra."
    ) from error

from kimcnn_tf.files import tables
from kimcnn_tf.files.layout import names_beside
from kimcnn_tf.runtime.predictor import NUM_THREADS_VARIABLE, Predictor
from kimcnn_tf.store import digests, folder, versions
from kimcnn_tf.store.versions import find_version

__all__ = ["predict"]

# The files that loading reads. Nothing else in a folder is sent.
_MODEL_FILES = (
    versions.METADATA,
    versions.VOCABULARY,
    versions.WEIGHTS,
    versions.TABLE,
    versions.GRAPH,
    versions.WARMUP,
    "variables/variables.*",  # the weights of format 1
)
_TEXT_TYPES = (
    types.StringType,
    types.CharType,
    types.VarcharType,
    types.BinaryType,
    types.NullType,
)
_MAX_LOADED_MODELS = 4  # for each worker: enough to compare models, and a bound on its memory

_sending = threading.Lock()  # two of the driver's threads must not write the same archive


def predict(
    dataframe: DataFrame,
    model: str | os.PathLike[str],
    text_column: str | Sequence[str] | None = None,
    scores: bool = False,
) -> DataFrame:
    """Return the DataFrame with a model's predictions in new columns.

    The model is checked and copied now. The rows are scored when Spark needs them.

    Args:
        dataframe: The rows. Their columns are kept, in order.
        model: A path on the driver: a version's folder, or a base path for its newest version.
        text_column: The column of texts, or a list of columns to join. By default, the model's
            own columns, or else "text".
        scores: Whether to add each class's probability, as `score_CLASS`.

    Returns:
        The input's columns, then `predicted_label` and `predicted_score`, and `predicted_labels`
        if the model is multi-label. They are null where the text is.

    Raises:
        KimCNNError: The model cannot be loaded, or `text_column` is not a column of strings.
    """
    _check_dataframe(dataframe)
    version_folder = find_version(Path(model))
    loaded_model = folder.load(version_folder).model
    names = dataframe.columns
    text_columns = tables.choose_text_columns(text_column, loaded_model, names)
    for name in text_columns:
        kind = dataframe.schema[name].dataType
        if not isinstance(kind, _TEXT_TYPES):
            raise tables.text_type_error(name, kind.simpleString())
    archive_name = _send_to_executors(version_folder, dataframe.sparkSession.sparkContext)
    fields = [tables.spark_field(field) for field in tables.prediction_fields(loaded_model, scores)]
    added = types.StructType.fromJson({"type": "struct", "fields": fields})

    @functions.pandas_udf(added)  # type: ignore[call-overload]
    def score(texts: pd.DataFrame) -> pd.DataFrame:
        return _predict_batch(archive_name, texts, scores)

    # Spark looks columns up by name, which fails for a name that has a dot or is repeated. So the
    # columns are numbered on the way in, and get their names back on the way out.
    numbered = dataframe.toDF(*(f"_{i}" for i in range(len(names))))
    # Only the texts go to Python, as bytes, since a string in Spark need not be valid UTF-8.
    texts = [
        numbered[f"_{names.index(name)}"].cast("binary").alias(f"text_{number}")
        for number, name in enumerate(text_columns)
    ]
    predictions = score(functions.struct(*texts))
    scored = numbered.withColumn("added", predictions).select(*numbered.columns, "added.*")
    return scored.toDF(*names_beside(names, added.names), *added.names)


def _check_dataframe(dataframe: object) -> None:
    """Refuse anything but a DataFrame whose session has a SparkContext to send files with."""
    if not isinstance(dataframe, DataFrame) or not hasattr(dataframe.sparkSession, "sparkContext"):
        kind = type(dataframe)
        raise KimCNNError(
            "dataframe must be a DataFrame of classic Spark, and not of Spark Connect; got a "
            f"{kind.__module__}.{kind.__name__}. For other tables, use "
            "TextClassifier.predict_table."
        )


def _send_to_executors(version_folder: Path, context: SparkContext) -> str:
    """Add a version to Spark's files, unless it is there already, and return its name there."""
    # The metadata holds every file's checksum, so equal names mean equal models, whatever the path.
    archive_name = f"kimcnn-{digests.of_json(folder.read_metadata(version_folder))}.zip"
    with _sending:
        if not any(uri.endswith(archive_name) for uri in context.listArchives):
            # Executors that join later fetch it too. Spark deletes this folder when it stops.
            archive = Path(SparkFiles.getRootDirectory()) / "kimcnn-archives" / archive_name
            _write_archive(version_folder, archive)
            context.addArchive(str(archive))
    return archive_name


def _write_archive(version_folder: Path, archive: Path) -> None:
    """Write a version's files to a zip file. Weights hardly compress, so it does not try."""
    archive.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as zip_file:
        for pattern in _MODEL_FILES:
            for path in version_folder.glob(pattern):
                zip_file.write(path, path.relative_to(version_folder))


def _predict_batch(archive_name: str, batch: pd.DataFrame, with_scores: bool) -> pd.DataFrame:
    """Return the predictions for a batch of text columns. This runs in an executor's worker."""
    os.environ.setdefault(NUM_THREADS_VARIABLE, "1")  # Spark runs a task on each core already
    predictor = _load_predictor(archive_name)
    texts = tables.join_texts([pa.array(batch[name], tables.TEXT_TYPE) for name in batch])
    columns = tables.prediction_columns(predictor, texts, None, with_scores)
    schema = pa.schema(tables.prediction_fields(predictor.model, with_scores))
    return pa.table(columns, schema=schema).to_pandas(integer_object_nulls=True)


@functools.lru_cache(_MAX_LOADED_MODELS)
def _load_predictor(archive_name: str) -> Predictor:
    """Load the model that Spark has unpacked on this executor. Later tasks reuse it."""
    version = folder.load(Path(SparkFiles.get(archive_name)))
    return Predictor(version.model, version.table)
