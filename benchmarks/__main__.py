import argparse
import importlib
import os
import tempfile
from pathlib import Path

from benchmarks import PARTS


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Prints the tables of docs/performance.md.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    names = parser.parse_args().parts or PARTS
    if unknown := set(names) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for name in names:
        print(f"\n## {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            importlib.import_module(f"benchmarks.{name}").run(Path(scratch))


main()
