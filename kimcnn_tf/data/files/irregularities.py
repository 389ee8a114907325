"""Count the rows that were skipped or are unusual, so that each reason gets one warning."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from kimcnn_tf.progress import logger

log = logger(__name__)


@dataclass
class Irregularities:
    """How often each irregularity occurred in a file, and where it occurred first."""

    counts: Counter[str] = field(default_factory=Counter)
    first_places: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, place: int | str) -> None:
        """Count one occurrence. `place` is a line number, or the name of a file or a sheet."""
        if isinstance(place, int):
            place = f"line {place}"
        self.counts[reason] += 1
        self.first_places.setdefault(reason, place)

    def warn(self, source: str) -> None:
        """Log one warning for each reason, about the file named `source`."""
        for reason, count in self.counts.items():
            log.warning(f"{source}: {reason}: {count:,} (first: {self.first_places[reason]})")
