"""Print what the tests need, but for CUDA, so that pip can fetch it for another platform."""

import re
import tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
extras = project["optional-dependencies"]
wanted = project["dependencies"] + extras["test"]
for requirement in wanted:
    if not (own := re.fullmatch(r"lumagrid\[(.*)\](;.*)?", requirement)):
        print(requirement)
    elif not own[2]:
        wanted += [each for extra in own[1].split(",") for each in extras[extra]]
