"""Saves of format 2 must open, whole, in every release. Never make these files again.

Each golden save is what `first_run` left in its state folder.
"""

import pytest
from command import calibrate, read_rows, write_rows
from golden import GOLDEN, START, golden_rows, scores_and_positives

from fdstream.io.saves import read_save

ROWS = golden_rows(1600, 160)
SCORES, POSITIVES = scores_and_positives(ROWS)
FLAGS = {
    "inline": ["--label-delay=25s"],
    "joined": ["--id=id", "--horizon=30s", "--silence=negative"],
}
# The last two rows are so few for their window that the save holds them.
CUT = 1002


def run(name, rows, labels, folder, *flags):
    source = write_rows(folder / "in.jsonl", (ROWS if name == "inline" else SCORES)[rows])
    if name == "joined":
        flags += ("--labels", write_rows(folder / "labels.jsonl", labels))
    outputs = ["-o", folder / "out.jsonl", "--metrics", folder / "metrics.jsonl"]
    assert calibrate(source, *outputs, *FLAGS[name], *flags) == 0
    return read_rows(folder / "out.jsonl"), read_rows(folder / "metrics.jsonl")


def first_run(name, folder):
    early = [label for label in POSITIVES if label["timestamp"] < START + 100]
    zeros = [label | {"label": 0} for label in SCORES[900:1000]]
    run(name, slice(CUT), zeros + early, folder, "--state", folder / "state")


@pytest.mark.parametrize("name", FLAGS)
def test_a_save_of_format_2_continues(name, tmp_path):
    save = GOLDEN / f"save-2-{name}.fdstate"
    assert len(read_save(str(save)).held_events) == 2
    rows, metrics = run(name, slice(800, None), POSITIVES, tmp_path, "--warm-start", save)
    wanted, all_metrics = run(name, slice(None), POSITIVES, tmp_path)
    assert [row["model_time"] for row in rows] == [row["model_time"] for row in wanted[800:]]
    # The later ones come from what was pending, through today's learner.
    found, wanted = ([row["probability"] for row in each] for each in (rows, wanted[800:]))
    assert found == pytest.approx(wanted, abs=0.01)
    counts = [[(row["rows"], row["positives"]) for row in each] for each in (metrics, all_metrics)]
    assert counts[0] == counts[1][10:]


def test_a_file_that_it_has_read_is_known(tmp_path, capsys):
    run("inline", slice(CUT), None, tmp_path, "--warm-start", GOLDEN / "save-2-inline.fdstate")
    assert "1,002 had been read before" in capsys.readouterr().out
