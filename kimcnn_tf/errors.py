"""The errors a user can cause. The command line prints them without a traceback."""


class KimCNNError(ValueError):
    """Bad input. The message gives the rule, the value and the next step."""


class UnavailableError(KimCNNError):
    """A data set or a source of vectors is neither on this machine nor downloadable."""
