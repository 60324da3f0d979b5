"""scikit-learn estimators. They need `pip install "fdstream[sklearn]"`."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError('fdstream.sklearn needs scikit-learn: pip install "fdstream[sklearn]"')

from fdstream.sklearn.classifiers import FermiDiracClassifier, FiDELClassifier
from fdstream.sklearn.ranks import RankTransformer

__all__ = ["FermiDiracClassifier", "FiDELClassifier", "RankTransformer"]
