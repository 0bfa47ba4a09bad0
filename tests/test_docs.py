"""The manual and the docstrings say what the code does."""

import doctest
import inspect
import re

import pytest

import lumagrid as lg
from docs.examples import ROOT, examples, run_examples

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FUNCTIONS = [name for name in lg.__all__ if name.islower()]
_SHARED_KEYWORDS = {"channel_axis", "out", "backend", "check_values"}
_RUNNABLE = [
    pytest.param(
        page, marks=[pytest.mark.slow] if "import torch" in "".join(examples(page)) else []
    )
    for page in PAGES
    if examples(page) and page.name != "cuda.md"
]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("page", _RUNNABLE, ids=lambda page: page.name)
def test_examples_run(page):
    if "import torch" in "".join(examples(page)):
        pytest.importorskip("torch")
    assert run_examples(page)["lg"] is lg


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_examples(name):
    (example,) = doctest.DocTestFinder().find(getattr(lg, name), globs={})
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_describes_every_parameter_without_the_manual(name):
    function = getattr(lg, name)
    text = inspect.getdoc(function)
    described = ", ".join(re.findall(r"^([\w, ]+) : ", text, re.MULTILINE)).split(", ")
    assert set(inspect.signature(function).parameters) <= set(described)
    assert "docs/" not in text


@pytest.mark.parametrize("name", FUNCTIONS)
def test_string_options_are_literal_types(name):
    for parameter in inspect.signature(getattr(lg, name)).parameters.values():
        if isinstance(parameter.default, str):
            assert re.search(f"Literal.*{parameter.default!r}", str(parameter.annotation))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_reference_has_each_signature(name):
    parameters = inspect.signature(getattr(lg, name)).parameters.values()
    own = [p.replace(annotation=p.empty) for p in parameters if p.name not in _SHARED_KEYWORDS]
    reference = " ".join((ROOT / "docs" / "api.md").read_text("utf-8").split())
    assert f"{name}{inspect.Signature(own)}" in reference


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(",? ", "-", heading.lower()) for heading in headings]


def test_the_kernel_page_quotes_the_source():
    page = (ROOT / "docs" / "writing-a-kernel.md").read_text("utf-8")
    paths = ["refimpl/normalize.py", "kernels_cpu/operators/normalize/__init__.py"]
    source = " ".join("".join((ROOT / path).read_text("utf-8") for path in paths).split())
    quotes = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert quotes
    assert [quote for quote in quotes if " ".join(quote.split()) not in source] == []
