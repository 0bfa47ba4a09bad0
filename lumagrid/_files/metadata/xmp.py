"""XMP packets.

Each property gives one entry of the metadata, or several if it is a structure. It is written again
as it stood, unless one of those entries has since been changed or removed.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lumagrid._files.metadata import text
from lumagrid._loading import load

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}"/></x:xmpmeta>'
_WRAPPER = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>{}<?xpacket end="w"?>'
_NAMESPACES = {
    "aux": "http://ns.adobe.com/exif/1.0/aux/",
    "crs": "http://ns.adobe.com/camera-raw-settings/1.0/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpMM": "http://ns.adobe.com/xap/1.0/mm/",
    "xmpRights": "http://ns.adobe.com/xap/1.0/rights/",
}


def _alike(prefix: str, new_prefix: str, names: str) -> dict[str, str]:
    return {prefix + name: new_prefix + name for name in names.split()}


# The properties that OpenImageIO renames. All others go by their own names.
_NAMES = {
    **_alike("tiff:", "", "Orientation XResolution YResolution ResolutionUnit Artist Copyright"),
    **_alike("tiff:", "", "DateTime ImageDescription Make Model Software"),
    **_alike("photoshop:", "IPTC:", "AuthorsPosition CaptionWriter Category City Country Headline"),
    **_alike("photoshop:", "IPTC:", "Instructions Source State TransmissionReference"),
    **_alike("photoshop:", "IPTC:", "SupplementalCategories"),
    **_alike("xmp:", "IPTC:", "Label MetadataDate ModifyDate Rating"),
    **_alike("xmpMM:", "IPTC:", "DocumentID InstanceID OriginalDocumentID"),
    **_alike("Iptc4xmpCore:", "IPTC:", "IntellectualGenre CountryCode SubjectCode"),
    "dc:creator": "Artist",
    "dc:description": "ImageDescription",
    "dc:rights": "Copyright",
    "dc:subject": "Keywords",
    "dc:title": "IPTC:ObjectName",
    "exif:ColorSpace": "Exif:ColorSpace",
    "exifEX:PhotographicSensitivity": "Exif:ISOSpeedRatings",
    "Iptc4xmpCore:CiAdrExtadr": "IPTC:ContactInfoAddress",
    "Iptc4xmpCore:CiAdrCity": "IPTC:ContactInfoCity",
    "Iptc4xmpCore:CiAdrRegion": "IPTC:ContactInfoState",
    "Iptc4xmpCore:CiAdrPcode": "IPTC:ContactInfoPostalCode",
    "Iptc4xmpCore:CiAdrCtry": "IPTC:ContactInfoCountry",
    "Iptc4xmpCore:CiEmailWork": "IPTC:ContactInfoEmail",
    "Iptc4xmpCore:CiTelWork": "IPTC:ContactInfoPhone",
    "Iptc4xmpCore:CiUrlWork": "IPTC:ContactInfoURL",
    "Iptc4xmpCore:Location": "IPTC:Sublocation",
    "Iptc4xmpCore:Scene": "IPTC:SceneCode",
    "Iptc4xmpExt:PersonInImage": "IPTC:PersonInImage",
    "photoshop:Credit": "IPTC:Provider",
    "photoshop:DateCreated": "DateTime",
    "photoshop:History": "ImageHistory",
    "xmp:CreateDate": "DateTime",
    "xmp:CreatorTool": "Software",
    "xmpRights:Marked": "IPTC:CopyrightStatus",
    "xmpRights:UsageTerms": "IPTC:RightsUsageTerms",
    "xmpRights:WebStatement": "IPTC:CopyrightInfoURL",
}
# The property to write for a name. The older form of IPTC has its own names for some of them.
_PROPERTIES = {name: own for own, name in _NAMES.items()} | {
    "IPTC:Caption": "dc:description",
    "IPTC:CopyrightNotice": "dc:rights",
    "IPTC:Creator": "dc:creator",
    "IPTC:Keywords": "dc:subject",
}
_CONTAINERS = {
    "Alt": "dc:(title|description|rights)|xmpRights:UsageTerms",
    "Seq": "dc:creator",
    "Bag": "dc:subject|.*:(SupplementalCategories|SubjectCode|Scene|PersonInImage)",
}
_NUMERIC = re.compile("IPTC:(Rating|CopyrightStatus)|Orientation|.*Resolution.*|Exif:.*")
_COORDINATE = re.compile("^exif:gps|latitude|longt?itude", re.IGNORECASE)
# What describes one file's encoding, previews or attachments would be false in another file.
_ABOUT_THE_FILE = re.compile(
    r"tiff:(Image(Width|Length)|BitsPerSample|Compression|Photometric.*|SamplesPer.*|Planar.*"
    r"|YCbCr.*)|(tiff|exif):NativeDigest|exif:Pixel.Dimension|dc:format|xmp:Thumbnails"
    r"|photoshop:(ICCProfile|ColorMode|LegacyIPTCDigest)|G?Container:(Directory|Version)|hdrgm:.*"
    r"|HDRGainMap:.*|G?Camera:(MotionPhoto|MicroVideo).*"
)
_MAX_NODES = 60_000  # Each takes a kilobyte of memory, and may have taken a few bits of the file.
_MARKUP = re.compile(r"<!--.*?-->|<!\[CDATA\[.*?]]>|<\?.*?\?>|(<[^>]*>)", re.DOTALL)
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def public_name(own: str) -> str:
    """A property's name in the metadata. All that hold coordinates are found under "GPS:"."""
    return f"GPS:{own}" if _COORDINATE.search(own) else _NAMES.get(own, own)


def decode(packet: bytes) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for _, node in _properties(_parse(packet)):
        for name, value in _entries(node).items():
            found.setdefault(name, value)
    return found


def encode(
    packet: bytes, unchanged: set[str], additions: Mapping[str, Any]
) -> tuple[bytes, set[str]]:
    """What is still true of a packet, with additions, and the names of all that it then holds."""
    if not (packet or additions):  # Most files need not wait for the import of an XML parser.
        return b"", set()
    document = _parse(packet or _EMPTY.encode())
    held: set[str] = set()
    present = {}
    dropped = set()
    for description, node in list(_properties(document)):
        names = _entries(node)
        if names and names.keys() <= unchanged:
            held.update(names)
            present[node.nodeName] = list(names.values())
        elif node.nodeType == node.ATTRIBUTE_NODE:
            description.removeAttributeNode(node)
        else:
            dropped.add(node)
    # Removing them one by one would take quadratic time.
    for description in {node.parentNode for node in dropped}:
        description.childNodes[:] = [each for each in description.childNodes if each not in dropped]
    root = document.getElementsByTagNameNS(_RDF, "RDF")[0]
    declared = dict(re.findall(r'xmlns:([^=\s]+)="([^"&]+)"', document.toxml()))
    for name, value in additions.items():
        own = _PROPERTIES.get(name, name.removeprefix("GPS:"))
        if name not in held and own not in present and _add(root, declared, own, value):
            present[own] = [value]
        if text.is_scalar(value) and present.get(own) == [value]:
            held.add(name)
    says_something = held or re.search(rb"""about=["'][^"']""", packet)
    return _WRAPPER.format(as_text(document)).encode() if says_something else b"", held


def rewritten(packet: bytes, change: Callable[[Mapping[str, str]], Mapping[str, Any]]) -> bytes:
    """A packet in which `change` has given new values to the plain fields of each structure."""
    document = _parse(packet)
    for element in document.getElementsByTagName("*"):
        nodes = {each.nodeName: each for each in _fields(element) if len(each.childNodes) == 1}
        old = {name: node.firstChild.nodeValue for name, node in nodes.items()}
        for name, value in change(old).items():
            node = nodes[name]
            (node if node.nodeType == node.ATTRIBUTE_NODE else node.firstChild).nodeValue = value
    return as_text(document).encode()


def has_standard_property(name: str) -> bool:
    return name in _PROPERTIES


def parse_xml(data: bytes) -> Any:
    if b"<!DOCTYPE" in data.replace(b"\0", b""):  # Its entities could multiply without end.
        raise ValueError("it has a document type")
    try:
        return load("xml.dom.minidom").parseString(data)
    except load("xml.parsers.expat").ExpatError as error:
        raise ValueError(error) from None


def as_text(document: Any) -> str:
    """minidom does not escape the white space that parsers change: in attributes, and returns."""

    def escaped(markup: re.Match[str]) -> str:
        return markup[1].replace("\n", "&#xA;").replace("\t", "&#x9;") if markup[1] else markup[0]

    nodes = [each for each in document.childNodes if each.nodeName != "xpacket"]
    return _MARKUP.sub(escaped, "".join(each.toxml() for each in nodes)).replace("\r", "&#xD;")


def _parse(packet: bytes) -> Any:
    if packet.count(b"<") - packet.count(b"</") + packet.count(b"=") > _MAX_NODES:
        raise OverflowError
    bare = packet.strip(b"\0 \t\r\n")
    document = parse_xml(packet if b"\0" in bare else bare)  # In UTF-16, zeros are no padding.
    if not document.getElementsByTagNameNS(_RDF, "RDF"):
        raise ValueError("it is not XMP")
    return document


def _properties(document: Any) -> Iterator[tuple[Any, Any]]:
    """Each property, which is an attribute or an element, with the description that holds it."""
    for root in document.getElementsByTagNameNS(_RDF, "RDF"):
        for description in _elements(root):
            for node in _fields(description):
                yield description, node


def _elements(node: Any) -> list[Any]:
    return [child for child in node.childNodes if child.nodeType == child.ELEMENT_NODE]


def _fields(element: Any) -> list[Any]:
    attributes = [
        each
        for each in element.attributes.values()
        if each.prefix not in (None, "xml", "xmlns") and each.namespaceURI != _RDF
    ]
    return attributes + _elements(element)


def _entries(node: Any) -> dict[str, Any]:
    """The entries that a property gives. The items of a list are joined by semicolons."""
    if _ABOUT_THE_FILE.fullmatch(node.nodeName):
        return {}
    found: dict[str, list[str]] = {}
    for own, value in _leaves(node, node.nodeName):
        # Within a structure, an orientation is that of some other picture.
        is_foreign = public_name(own) == "Orientation" and node.nodeName != "tiff:Orientation"
        found.setdefault(f"XMP:{own}" if is_foreign else public_name(own), []).append(value)
    return {name: _typed(name, "; ".join(values)) for name, values in found.items()}


def _leaves(node: Any, own: str) -> Iterator[tuple[str, str]]:
    own = own if node.namespaceURI == _RDF else node.nodeName
    if node.nodeType == node.ATTRIBUTE_NODE:
        yield own, node.value
    elif fields := _fields(node):
        for field in fields:
            yield from _leaves(field, own)
    else:
        words = "".join(getattr(child, "data", "") for child in node.childNodes)
        yield own, words if words.strip() else node.getAttributeNS(_RDF, "resource")


def _typed(name: str, words: str) -> Any:
    """XMP has only text. It becomes a number where it is not a caption, and nothing is lost."""
    if name in _PROPERTIES and not _NUMERIC.fullmatch(name):
        return words
    if (value := words.strip()) in ("True", "False"):
        return int(value == "True")
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,8})", value):
        return int(value)
    if re.fullmatch(r"[-+]?\d{1,9}\.\d+", value):
        return float(value)
    fraction = re.fullmatch(r"(-?\d{1,10})/([1-9]\d{0,9})", value)
    if fraction and name.startswith(("exif:", "XRes", "YRes")):
        return int(fraction[1]) / int(fraction[2])
    return words


def _add(root: Any, declared: Mapping[str, str], own: str, value: Any) -> bool:
    """Add a property, if its namespace is known and its value has a form in XMP."""
    prefix, _, local = own.partition(":")
    document, namespace = root.ownerDocument, _NAMESPACES.get(prefix) or declared.get(prefix)
    is_name = re.fullmatch(r"[A-Za-z_][\w.-]*", local, re.ASCII)
    if not (namespace and is_name and text.is_scalar(value)):
        return False
    words = str(bool(value) if own == "xmpRights:Marked" else value)
    if not text.is_unicode(words):  # XML has no room for raw bytes, and most are Latin-1.
        words = text.encode(words).decode("latin-1")
    words = _NOT_IN_XML.sub("", words)

    def child(parent: Any, name: str) -> Any:
        return parent.appendChild(document.createElement(name))

    description = child(root, "rdf:Description")
    for name, setting in (("xmlns:rdf", _RDF), (f"xmlns:{prefix}", namespace), ("rdf:about", "")):
        description.setAttribute(name, setting)
    element = child(description, own)
    kind = next((each for each in _CONTAINERS if re.fullmatch(_CONTAINERS[each], own)), None)
    container = kind and child(element, f"rdf:{kind}")
    for item in words.split("; ") if kind in ("Seq", "Bag") else [words]:
        leaf = child(container, "rdf:li") if container else element
        leaf.appendChild(document.createTextNode(item))
        if kind == "Alt":
            leaf.setAttribute("xml:lang", "x-default")
    return True
