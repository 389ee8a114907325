"""The errors a user can cause. The command line prints them without a traceback."""


class KimCNNError(ValueError):
    """Raised for bad input: an argument, a file or a model folder that cannot be used.

    It is a `ValueError`. The command line prints its message, and exits with status 2.

    Args:
        *args: The message. It states the rule that was broken and the value that was received,
            and what to do next where that is not obvious.

    Example:
        >>> from kimcnn_tf import KimCNNError, build_model
        >>> try:
        ...     build_model([[0.0], [0.5]], num_classes=1)
        ... except KimCNNError as error:
        ...     print(error)
        num_classes must be a whole number of 2 or more; got 1.
    """


class UnavailableError(KimCNNError):
    """Raised when a data set, word vectors or a package is missing and cannot be downloaded."""


class DivergedError(KimCNNError):
    """Raised when a loss has blown up, so that nothing can be concluded from the model."""


class UnsupportedTargetError(KimCNNError):
    """Raised when labelled rows support no threshold for the precision that was asked for."""
