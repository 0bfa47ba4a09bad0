"""How much working memory a call takes."""

from bench.timing import peak_bytes

MEGABYTE = 2**20


def scratch_bytes(function, image, *arguments, **options):
    out = function(image, *arguments, **options)
    return peak_bytes(lambda: function(image, *arguments, **options, out=out))
