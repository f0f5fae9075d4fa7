"""Names the tests that were skipped, from the JUnit files of GoogleTest and pytest."""

import argparse
import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

# GoogleTest starts each message with where it came from.
LOCATION = re.compile(r"^\S+:\d+\n")
NAMES_SHOWN = 3


def read_skips(folder: Path) -> dict[str, list[str]]:
    """The names of the skipped tests, by reason."""
    skips = defaultdict(list)
    for report in sorted(folder.glob("*.xml")):
        for test in ElementTree.parse(report).iter("testcase"):
            if (skip := test.find("skipped")) is not None:
                reason = LOCATION.sub("", skip.get("message", "")).strip()
                skips[reason or "no reason given"].append(
                    f"{test.get('classname')}.{test.get('name')}"
                )
    return skips


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    skips = read_skips(parser.parse_args().folder)

    for reason, names in skips.items():
        print(f"Skipped {len(names)}: {reason}")
        for name in names[:NAMES_SHOWN]:
            print(f"  {name}")
        if len(names) > NAMES_SHOWN:
            print(f"  and {len(names) - NAMES_SHOWN} more")


if __name__ == "__main__":
    main()
