"""The operators applied to whole pictures: to their pages, bands, alpha, gaps and linear light.

`edits` and `transfer` make an `Edit` of each operator, and `layers.apply` takes it through a
picture. Nothing here opens a file or prints.
"""
