"""Prints the folders of models of the zoo, exporting those that are not yet cached."""

import argparse

from tests.conformance.zoo import cache, catalog
from tests.conformance.zoo.saved_model import FORMATS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=catalog.RECIPES)
    parser.add_argument(
        "--format", choices=FORMATS, help="default: each that the model has"
    )
    arguments = parser.parse_args()
    for name in arguments.names:
        for format_name in (
            [arguments.format] if arguments.format else catalog.RECIPES[name].formats
        ):
            print(cache.get(name, format_name).folder, flush=True)


if __name__ == "__main__":
    main()
