"""Adding a version to a TF Serving base path."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.export.saved_model import write_saved_model
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.table import precompute_table
from kimcnn_tf.store import fingerprints
from kimcnn_tf.store.folder import complete, read_metadata, write_weights
from kimcnn_tf.store.model import Table, Version
from kimcnn_tf.store.versions import FINGERPRINTS, publish, report_path, write_report

log = logger(__name__)


def save(
    version: Version,
    base: Path,
    quantize: bool | None = None,
    *,
    table: Table | None = None,
) -> Path:
    """Save a model as the next numbered version under `base`. It appears whole or not at all.

    Args:
        version: The model, with its record. Its report and fingerprints go beside the versions.
        base: The folder that holds the versions, which TF Serving calls the base path.
        quantize: Whether to make a smaller folder, with quantized weights and no precomputed table.
            By default, a model that is quantized stays so.
        table: The model's table, if the caller has just computed it. The version's own is never
            used, since it may come from a file and no longer follow the weights.

    Returns:
        The new version's folder.

    Raises:
        KimCNNError: If the folder cannot be written, or the model's scores are not finite.
    """
    if quantize is None:
        quantize = version.model.quantized_format is not None
    # A quantized model would get an int8 table, which none stores.
    model = replace(version.model, quantized_format=None)
    if not quantize and table is None:
        table = precompute_table(model)
    version = replace(version, model=model, table=table)

    def write_version(folder: Path) -> None:
        write_weights(version.model, folder, quantize)
        write_saved_model(version.model, folder)
        complete(version, folder, quantize)
        if model.trained_on is not None:
            _save_fingerprints(model.trained_on, base, read_metadata(folder)["checksum"])

    try:
        folder = publish(base, write_version)
    except OSError as error:
        raise _saving_error(base, error.strerror or str(error)) from error
    except tf.errors.OpError as error:
        raise _saving_error(base, error.message.splitlines()[0]) from error
    if version.report:
        _save_report(version.report, folder)
    return folder


def _save_fingerprints(trained_on: np.ndarray, base: Path, checksum: str) -> None:
    """Write a version's fingerprints. A failure is no error, since the model works without them."""
    try:
        fingerprints.write(trained_on, base, checksum)
    except OSError as error:
        log.warning(
            "Writing to %s failed (%s), so the new version will not know its training texts.",
            base / FINGERPRINTS,
            error.strerror or error,
        )


def _save_report(report: str, folder: Path) -> None:
    """Write a saved version's report. A failure is no error, since the model works without it."""
    try:
        write_report(report, folder)
    except OSError as error:
        log.warning(
            "The model is saved, but writing its report to %s failed (%s).",
            report_path(folder),
            error.strerror or error,
        )


def _saving_error(base: Path, cause: str) -> KimCNNError:
    return KimCNNError(
        f"Saving in {base} failed ({cause}). Its older versions are unharmed. "
        "Free some space, or choose another folder that you can write to."
    )
