"""Save a model again, as a new version or an ONNX file, optionally small or in int8."""

import argparse
from pathlib import Path

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.inputs import open_version
from kimcnn_tf.progress import require_package, start_tensorflow
from kimcnn_tf.store.versions import find_version


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "--small",
        action="store_true",
        help="store the model at a low rank and in int8, in a few megabytes",
    )
    parser.add_argument(
        "--quantize",
        action=argparse.BooleanOptionalAction,
        help="round all the large weights and the table to int8, which predicts faster "
        "(default: as they are stored now)",
    )
    parser.add_argument(
        "--threshold",
        metavar="P",
        type=float,
        help="abstain below this score, or give the positive class from it on; 0 removes it",
    )
    flags.add_positive(parser)
    parser.add_argument(
        "--onnx",
        metavar="FILE",
        type=Path,
        help="write one ONNX file that takes raw text, and add no version unless --out is given",
    )
    flags.add_overwrite(parser)
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="the folder to add the version to (default: the one that holds the model)",
    )


def run(args: argparse.Namespace) -> None:
    """Save the ONNX file or the new version, and print its path and size."""
    flags.check_outputs(args, args.onnx)
    old_folder = find_version(args.model)
    version = open_version(old_folder).with_threshold(args.threshold, args.positive)
    start_tensorflow("Exporting")
    from kimcnn_tf.export.saved_model import save
    from kimcnn_tf.model.low_rank import small_version
    from kimcnn_tf.store.digests import warn_of_missing
    from kimcnn_tf.store.folder import read_metadata

    if args.small:
        version = small_version(version)
    quantize = args.quantize
    if quantize is None:  # a model of format 1 does not know that its folder is quantized
        quantize = args.small or bool(read_metadata(old_folder).get("quantized"))
    if args.onnx:
        require_package("onnx", "An ONNX file")
        from kimcnn_tf.export.onnx_file import export_onnx

        export_onnx(version.model, args.onnx, quantize, args.overwrite)
        print(f"Saved {output.printable(args.onnx)} ({args.onnx.stat().st_size / 1e6:.1f} MB)")
    if args.out or not args.onnx:
        if version.model.trained_on is None:
            warn_of_missing("the new version does not know them either")
        new_folder = save(version, args.out or _base_path(old_folder), quantize)
        sizes = f"{_megabytes(new_folder):.1f} MB, from {_megabytes(old_folder):.1f} MB"
        print(f"Saved {output.printable(new_folder)} ({sizes})")


def _base_path(version_folder: Path) -> Path:
    """Return the folder that holds a version."""
    if version_folder.name.isdigit():
        return version_folder.parent
    # A path such as "." or ".." does not spell out its parent.
    return version_folder.resolve().parent


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
