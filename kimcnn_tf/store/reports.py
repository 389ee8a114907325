"""Keep each version's HTML report beside the versions, where only its owner can read it.

A report quotes the user's texts, so it stays out of the version folder, which goes to servers.
"""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

# It is not a number, so a server ignores the folder.
_FOLDER = "reports"


def report_path(version_folder: Path) -> Path:
    """Return where a version's report is kept: BASE/reports/3.html for BASE/3."""
    return version_folder.parent / _FOLDER / f"{version_folder.name}.html"


def write_report(report: str, version_folder: Path) -> None:
    """Write a version's report whole, or raise OSError and leave none of it."""
    path = report_path(version_folder)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    # mkstemp creates the file with mode 0600, so nobody else can open it even for a moment.
    descriptor, name = tempfile.mkstemp(suffix=".partial", dir=path.parent)
    temporary = Path(name)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", errors="replace") as file:
            file.write(report)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
