"""The published test accuracies that `kimcnn reproduce` compares with, in per cent."""

from collections.abc import Mapping

# The data sets, in the order of Kim's table 2.
TITLES = {
    "mr": "MR",
    "sst1": "SST-1",
    "sst2": "SST-2",
    "subj": "Subj",
    "trec": "TREC",
    "cr": "CR",
    "mpqa": "MPQA",
}
SETS = tuple(TITLES)
LADDER_SETS = ("trec", "subj", "mr", "cr", "mpqa")  # those that zenRRan reports
ABLATION_SETS = ("mr", "sst2")  # one is cross-validated, and one has a fixed test split
NEIGHBOR_WORDS = ("bad", "good", "n't", "!", ",")  # the words of Kim's table 3


def _by_model_and_dataset(
    datasets: tuple[str, ...], rows: Mapping[str, tuple[float, ...]]
) -> dict[str, dict[str, float]]:
    """Key each model's row of accuracies by the names of the data sets."""
    return {model: dict(zip(datasets, row, strict=True)) for model, row in rows.items()}


# Kim (2014), table 2, with the GoogleNews vectors.
KIM = _by_model_and_dataset(
    datasets=SETS,
    rows={
        "rand": (76.1, 45.0, 82.7, 89.6, 91.2, 79.8, 83.4),
        "static": (81.0, 45.5, 86.8, 93.0, 92.8, 84.7, 89.6),
        "non-static": (81.5, 48.0, 87.2, 93.4, 93.6, 84.3, 89.5),
        "multichannel": (81.1, 47.4, 88.1, 93.2, 92.2, 85.0, 89.4),
    },
)
# The best of those four modes on each data set.
KIM_BEST = {dataset: max(row[dataset] for row in KIM.values()) for dataset in SETS}

# github.com/zenRRan/Sentiment-Analysis (2018): one split, with GloVe in 100 dimensions.
ZENRRAN = _by_model_and_dataset(
    datasets=LADDER_SETS,
    rows={
        "pooling": (76.12, 92.10, 75.92, 79.03, 85.97),
        "CNN": (91.40, 93.20, 77.05, 83.60, 88.34),
        "multi-channel CNN": (89.20, 93.40, 78.56, 81.45, 88.06),
    },
)
