"""Would calibrating help? A comparison of fdstream with the raw score and the usual baselines."""

from fdstream.backtest.comparison import compare, evaluate
from fdstream.backtest.result import Evaluation, Method

__all__ = ["Evaluation", "Method", "compare", "evaluate"]
