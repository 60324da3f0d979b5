"""A flag given twice."""

import pytest

from fdstream.cli import calibrate, main

COMMANDS = {
    "calibrate": ["-o", "o.csv"],
    "apply": ["-o", "o.csv", "--model", "m.json"],
    "evaluate": [],
    "report": [],
}
SINGLE = "label timestamp segment weight label-time id positive ignore-labels"


@pytest.mark.parametrize(
    ("command", "flag"),
    [*((command, "key") for command in COMMANDS), *(("calibrate", f) for f in SINGLE.split())],
)
def test_two_columns_or_values_for_one_are_an_error(command, flag, capsys):
    with pytest.raises(SystemExit) as stopped:
        main([command, "in.csv", *COMMANDS[command], f"--{flag}", "a", f"--{flag}=b"])
    assert stopped.value.code == 2
    assert f"--{flag}: given twice, as 'a' and 'b'" in capsys.readouterr().err


def test_other_flags_add_up_or_override(monkeypatch):
    seen = []
    monkeypatch.setattr(calibrate, "run", seen.append)
    flags = "--key k --key k --score a --score b --window 1h --window 1d --runner A --runner B"
    assert main(["calibrate", "in.csv", "-o", "o.csv", *flags.split()]) == 0
    (args,) = seen
    assert (args.key, args.score, args.window, args.runner) == ("k", ["a", "b"], "1d", "B")
