"""`fdstream inspect`: what a saved model does, or what a save holds, in words and figures."""

import argparse
import json

HELP = "explain a saved model or a saved state"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="a model's JSON file, a save, or a folder of saves"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> None:
    from fdstream.io.saves import latest_save, read_save
    from fdstream.model import load
    from fdstream.report import models, saves

    path = latest_save(args.path) or args.path
    if path.endswith(".fdstate"):
        facts, explain = saves.facts_of(read_save(path), path), saves.explain
    else:
        facts, explain = models.facts_of(load(path)), models.explain
    print(json.dumps(facts, indent=2) if args.json else explain(facts))
