"""Canon's maker notes, the only ones whose entries have names."""

from lumagrid._files.metadata.gathering import Gathered
from lumagrid._loading import load

PREFIX = "Canon:"


def add_entries(name: str, found: Gathered) -> None:
    """Have OpenImageIO name them. They are only for reading: the notes are written as they were."""
    if not (found.private.maker_note and found.values.get("Make") == "Canon"):
        return
    oiio = load("OpenImageIO")
    source = oiio.ImageInput.open(name.encode(errors="replace").decode())
    if source is None:
        oiio.geterror()  # It would print an error that nobody has fetched.
        return
    items = source.spec().extra_attribs
    found.add({item.name: item.value for item in items if item.name.startswith(PREFIX)})
    source.geterror()
    source.close()
