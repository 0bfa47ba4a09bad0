"""The manual as a site with search: `sphinx-build -qWE -c docs . build/site`.

Its source is the whole repository, so the links that work there work in the site too.
"""

import shutil
from pathlib import Path

from sphinx.application import Sphinx

import lumagrid as lg

project = html_title = "lumagrid"
release = lg.__version__
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "data/README.md", "docs/*.md", "docs/*.rst"]
exclude_patterns = [".*", "build"]  # So that Sphinx does not search through them.

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "code"
smartquotes_action = "D"  # Only dashes, so that quoted options can be copied.
autodoc_typehints = "none"  # The docstrings give the types in plainer words.
autodoc_inherit_docstrings = False
napoleon_use_ivar = True

html_theme = "furo"
html_show_copyright = html_copy_source = False

# The sidebar. A page that is missing here fails the build.
_CHAPTERS = {
    "Start": "docs/install docs/command docs/files",
    "Photographs": "docs/adjust docs/tone-map docs/denoise docs/enhance docs/smooth",
    "Vision and learning": "docs/masks-and-depth docs/upsample docs/network docs/training",
    "Large jobs": "docs/dask docs/cuda docs/performance",
    "Reference": "docs/functions docs/api docs/other-tools data/README",
    "Development": "CONTRIBUTING docs/architecture docs/writing-a-kernel",
}


def _add_sidebar(app: Sphinx, page: str, source: list[str]) -> None:
    """Sphinx wants it in the first page, where the repository's readers would see it as code."""
    if page == root_doc:
        for caption, pages in _CHAPTERS.items():
            lines = ["```{toctree}", ":hidden:", f":caption: {caption}", *pages.split(), "```"]
            source[0] += "\n" + "\n".join(lines) + "\n"


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_sidebar)
    app.connect("build-finished", _add_index)
