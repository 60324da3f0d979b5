"""What `evaluate` returns: the figures, the verdict, and how they print."""

import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from fdstream._base.formatting import figure, listed

TITLES = {
    "raw": "the raw score",
    "platt": "Platt scaling",
    "isotonic": "isotonic regression",
    "paper": "the paper's model",
    "default": "fdstream",
}
_WIDTH = 96


@dataclass(frozen=True)
class Method:
    """One way to get probabilities, measured on the same rows as the others."""

    setup: str
    """How it was fitted, in words."""
    log_loss: float
    brier: float
    calibration_error: float
    predicted_over_observed: float | None
    difference: float
    """Its log loss minus the default's: above 0 where the default did better."""
    interval: tuple[float, float] | None
    """95%, of the difference. None for the default itself, and when one window holds every row."""

    @property
    def winner(self) -> str | None:
        """Who is ahead beyond chance: "default", "other", or None."""
        if self.interval is None or self.interval[0] <= 0 <= self.interval[1]:
            return None
        return "default" if self.difference > 0 else "other"


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `evaluate` returns. Print it, or read a method's figures: `result["platt"].log_loss`."""

    methods: Mapping[str, Method]
    """raw (only if the scores lie in [0, 1]), platt, isotonic, paper and default."""
    protocol: str
    """The backtest or the cross-validation, in words."""
    rows: int
    rejected: int
    judged: int
    """The labelled rows that every method gave a probability."""

    def __getitem__(self, name: str) -> Method:
        return self.methods[name]

    @property
    def verdict(self) -> str:
        """Whether calibrating helps, and how fdstream compares with the baselines."""
        return f"{self._against_raw()} {self._against_baselines()}"

    def _against_raw(self) -> str:
        if "raw" not in self.methods:
            return "Yes: the scores are not probabilities, so they need calibrating."
        raw = self["raw"]
        change = f"{abs(raw.difference) / raw.log_loss:.2%}"
        if raw.winner == "default":
            return f"Yes: fdstream cuts the raw score's log loss by {change}."
        if raw.winner == "other":
            return f"No: the raw score is better as it is; fdstream adds {change} to its log loss."
        side = "below" if raw.difference > 0 else "above"
        return (
            f"Not proven: fdstream's log loss is {change} {side} "
            "the raw score's, but these rows cannot rule out chance."
        )

    def _against_baselines(self) -> str:
        phrases = {"default": "beats", "other": "loses to", None: "cannot be told apart from"}
        clauses = []
        for winner, phrase in phrases.items():
            baselines = [
                TITLES[name] for name in ("platt", "isotonic") if self[name].winner == winner
            ]
            if baselines:
                clauses.append(f"{phrase} {listed(baselines)}")
        return f"fdstream {listed(clauses)}."

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        methods = {name: {**asdict(m), "winner": m.winner} for name, m in self.methods.items()}
        return {"verdict": self.verdict, **vars(self), "methods": methods}

    def __repr__(self) -> str:
        rejected = f" ({self.rejected:,} rejected)" if self.rejected else ""
        heading = f"{self.protocol} Judged on {self.judged:,} of {self.rows:,} rows{rejected}."
        table = [_line("", "log loss", "Brier", "cal. error", "log loss over fdstream's (95%)")]
        for name, method in self.methods.items():
            figures = map(figure, (method.log_loss, method.brier, method.calibration_error))
            excess = "" if name == "default" else self._excess(method)
            table.append(_line(_label(name), *figures, excess))
        setups = [
            textwrap.fill(f"{_label(name)}: {method.setup}", _WIDTH, subsequent_indent="  ")
            for name, method in self.methods.items()
        ]
        parts = [textwrap.wrap(heading, _WIDTH), table, setups, textwrap.wrap(self.verdict, _WIDTH)]
        return "\n\n".join("\n".join(lines) for lines in parts)

    def _excess(self, method: Method) -> str:
        base = self["default"].log_loss
        if method.interval is None:
            return f"{method.difference / base:+7.2%}  (one window: no interval)"
        low, high = method.interval
        return f"{method.difference / base:+7.2%}  ({low / base:+.2%} to {high / base:+.2%})"


def _label(name: str) -> str:
    return TITLES[name].removeprefix("the ")


def _line(*columns: str) -> str:
    return "{:<20}{:>11}{:>11}{:>12}   {}".format(*columns).rstrip()
