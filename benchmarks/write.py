"""Writes a generated cluster: `python -m benchmarks.write FORMAT FOLDER`."""

import argparse
from pathlib import Path

from benchmarks.formats import writers
from benchmarks.generate import generate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=writers())
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nodes", type=int, default=10_000, help="there are ten jobs to a node")
    parser.add_argument("--ended", type=int, default=0, help="how many jobs have ended, beside those")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--all-down", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True)
    cluster = generate(options.nodes, options.nodes * 10, options.ended, options.seed, all_down=options.all_down)
    writers()[options.format](cluster, options.folder)


if __name__ == "__main__":
    main()
