"""The errors a user can cause. The command line prints them without a traceback."""


class KimCNNError(ValueError):
    """Bad input. The message gives the rule, the value and the next step."""


class UnavailableError(KimCNNError):
    """A data set, a source of vectors or a package is not on this machine, and cannot be had."""
