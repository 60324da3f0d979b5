from io import BytesIO

import numpy as np
import pytest

from fdstream._base import external_sort


@pytest.mark.parametrize("order", ["sorted", "reversed", "shuffled", "tied"])
def test_pieces_are_sorted_whole_and_small(order, monkeypatch):
    monkeypatch.setattr(external_sort, "_RUN_ROWS", 512)
    monkeypatch.setattr(external_sort, "_BLOCK_ROWS", 16)
    rng = np.random.default_rng(0)
    values = {
        "sorted": np.arange(9000),
        "reversed": -np.arange(9000),
        "shuffled": rng.permutation(9000),
        "tied": rng.integers(2, size=9000),
    }[order]
    rows = external_sort.Sorter("value", BytesIO())
    for positions in np.array_split(np.arange(9000), 77):
        rows.add({"value": values[positions], "pair": np.column_stack([positions, -positions])})
    pieces = list(rows)
    whole = external_sort.concatenate(pieces)
    assert whole["value"].tolist() == sorted(values)
    assert sorted(whole["pair"][:, 0]) == list(range(9000))
    assert (values[-whole["pair"][:, 1]] == whole["value"]).all()
    assert max(len(piece["value"]) for piece in pieces) < 1024
