"""The names of columns: those that kimcnn knows, and those that it gives."""

from collections.abc import Callable, Iterable, Sequence

# A column called "text" or "label" settles the choice. The other names count only without a rival.
TEXT_NAMES = (
    "text texts sentence review message content body comment tweet utterance question document "
    "description phrase query title headline"
).split()
LABEL_NAMES = (
    "label labels class category target sentiment intent topic tag tags categories polarity "
    "emotion y"
).split()
FAMILIAR_NAMES = frozenset([*TEXT_NAMES, *LABEL_NAMES, "id"])
# The columns in which kimcnn writes a model's guesses. They are never taken for labels unasked.
PREDICTED_LABEL = "predicted_label"
PREDICTED_SCORE = "predicted_score"
PREDICTED_LABELS = "predicted_labels"
TEXT_COLUMNS = "text_columns"  # in a labelling sheet with several text columns, lists their names
PATH_COLUMN = "path"  # names the file of each text from a folder of documents
_MAX_KEY_LENGTH = 1000  # a cell that is compared with names may be a very long text


def column_key(name: str) -> str:
    """Return a column's name without letter case, quotes, underscores or a byte-order mark."""
    words = name[:_MAX_KEY_LENGTH].strip('\ufeff" ').replace("_", " ").split()
    return " ".join(words).casefold()


def column_keys(names: Iterable[str]) -> set[str]:
    """Return the `column_key` of each name that has one."""
    return set(map(column_key, names)) - {""}


def has_predictions(names: Iterable[str]) -> bool:
    """Return whether a table has the column in which kimcnn writes a model's guess."""
    return column_key(PREDICTED_LABEL) in column_keys(names)


def is_labelling_sheet(names: Sequence[str]) -> bool:
    """Return whether a table has the columns that `suggest --out` writes."""
    keys = column_keys(names)
    has_texts = "text" in keys or column_key(TEXT_COLUMNS) in keys
    return has_predictions(names) and "label" in keys and has_texts


def distinct_names(names: Sequence[str]) -> list[str]:
    """Return the names, with "column_N" for each that is empty or repeats an earlier one."""
    taken = set(names)
    distinct: dict[str, None] = {}
    for number, name in enumerate(names, start=1):
        if not name or name in distinct:
            name = f"column_{number}"
            while name in taken:
                name += "_"
        distinct[name] = None
    return list(distinct)


def names_beside(
    names: Sequence[str], added: Iterable[str], key: Callable[[str], str] = column_key
) -> list[str]:
    """Return the input's names, with the prefix `input_` on each that an added column has.

    Two names count as the same if `key` gives the same for both.
    """
    added_keys = set(map(key, added))
    taken_keys = added_keys | set(map(key, names))
    renamed = []
    for name in names:
        if key(name) in added_keys:
            while key(name) in taken_keys:
                name = f"input_{name}"
            taken_keys.add(key(name))
        renamed.append(name)
    return renamed
