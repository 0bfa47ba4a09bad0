"""The errors that the page "Masks and depth" states are those that its examples make."""

import re

import pytest

from docs.examples import ROOT, run_examples


def test_the_stated_errors():
    page = ROOT / "docs" / "masks-and-depth.md"
    variables = run_examples(page)
    stated = re.findall(r"^(\w*error\(.*\))  # (.*)", page.read_text("utf-8"), re.MULTILINE)
    assert len(stated) >= 12
    for expression, figure in stated:
        assert eval(expression, variables) == pytest.approx(float(figure), abs=0.01), expression
