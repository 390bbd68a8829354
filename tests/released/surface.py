#!/usr/bin/env python3
"""Lists the names and flags of releases' manuals that the installed slimtrain no longer offers.

    surface.py COMMIT.json ...

Only what the manual showed is listed there. A name that was given up for its users' gain needs an upgrade step in the changelog.
"""

import functools
import importlib
import json
import re
import subprocess
import sys


def is_offered(name):
    module, path = name.split(":")
    try:
        thing = importlib.import_module(f"slimtrain.{module}".rstrip("."))
        for part in path.split("."):
            thing = getattr(thing, part)
    except (ImportError, AttributeError):
        return False
    return True


@functools.cache
def flags_of(program):
    text = subprocess.run(
        [sys.executable, "-m", f"slimtrain.{program}", "--help"], capture_output=True, text=True
    )
    return set(re.findall(r"^\s*--(?:\[no\])?(\w+)", text.stdout, re.MULTILINE))


lost = []
for path in sys.argv[1:]:
    with open(path) as file:
        released = json.load(file)
    lost += [name for name in released["names"] if not is_offered(name)]
    for program, flags in released["flags"].items():
        lost += [f"{program} --{flag}" for flag in sorted(set(flags) - flags_of(program))]
print(*lost, f"{len(lost)} are no longer offered", sep="\n")
sys.exit(bool(lost))
