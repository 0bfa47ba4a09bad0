"""Metadata under OpenImageIO's names, to and from the blocks that files hold it in.

`gathering` fills one flat mapping from a file's Exif, XMP and IPTC, and `packing` does the reverse.
Whatever gets written has an entry in that mapping, so removing an entry removes every copy of it.
"""
