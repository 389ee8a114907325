"""What TextClassifier takes from scikit-learn, and stand-ins for the light install."""

from __future__ import annotations

import importlib.util

if importlib.util.find_spec("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.exceptions import NotFittedError
    from sklearn.utils import Tags

    class Estimator(ClassifierMixin, BaseEstimator):
        def __sklearn_tags__(self) -> Tags:
            tags = super().__sklearn_tags__()
            tags.input_tags.string, tags.input_tags.two_d_array = True, False
            tags.classifier_tags.multi_label = True
            return tags

else:

    class Estimator:  # type: ignore[no-redef]
        pass

    class NotFittedError(ValueError, AttributeError):  # type: ignore[no-redef]
        pass
