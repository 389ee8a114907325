"""The base class of `TextClassifier`, and its error for a model that is not fitted.

They come from scikit-learn if it is installed. The light install, which only uses saved models, has
no scikit-learn and gets empty stand-ins.
"""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sklearn.utils import Tags

if importlib.util.find_spec("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.exceptions import NotFittedError

    class Estimator(ClassifierMixin, BaseEstimator):
        """A scikit-learn classifier whose input is a list of strings."""

        def __sklearn_tags__(self) -> Tags:
            """Tell scikit-learn which inputs and labels this classifier takes."""
            tags = super().__sklearn_tags__()
            tags.input_tags.string = True
            tags.input_tags.two_d_array = False
            tags.classifier_tags.multi_label = True
            return tags

else:

    class Estimator:  # type: ignore[no-redef]
        """Stands in for scikit-learn's base classes."""

    class NotFittedError(ValueError, AttributeError):  # type: ignore[no-redef]
        """Stands in for scikit-learn's error, and has the same base classes."""
