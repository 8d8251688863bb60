"""Print arguments for pip that hold each core dependency at its lower bound in pyproject.toml.

Any names given as arguments are left out.
"""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
for requirement in project["dependencies"]:
    found = re.fullmatch(r"([\w-]+)>=([\w.]+)", requirement)
    if found is None:
        sys.exit(f"{requirement!r} has no plain lower bound to test. Write it as NAME>=VERSION in pyproject.toml.")
    if found[1] not in sys.argv[1:]:
        print(f"{found[1]}=={found[2]}", end=" ")
