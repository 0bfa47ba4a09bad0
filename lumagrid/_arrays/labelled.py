"""xarray's `DataArray`: kernels get the array inside it, and the result gets its labels."""

from typing import Any

from lumagrid._arrays import is_labelled


def unwrap(array: Any, leader: Any, load: bool = False) -> Any:
    """The array inside, with its dimensions in the leader's order if it has the same ones.

    `load` computes a lazy one, for a call that cannot be lazy itself.
    """
    if not is_labelled(array):
        return array
    if is_labelled(leader) and set(array.dims) <= set(leader.dims):
        array = array.transpose(*leader.dims, missing_dims="ignore")
    return (array.compute() if load else array).data


def wrap(result: Any, like: Any, channel_axis: int | None, like_axis: int | None) -> Any:
    """Label a result as its image is. Each axis argument is that of the channels, if any."""
    channels = "channel" if like_axis is None else like.dims[like_axis]
    dims = [each for each in like.dims if each != channels]
    if channel_axis is not None:
        dims.insert(channel_axis, channels)
    sizes = dict(zip(dims, result.shape, strict=True))
    if sizes.get(channels) != like.sizes.get(channels):  # These are other channels now.
        like = like.drop_vars([name for name, c in like.coords.items() if channels in c.dims])
    # A blur in the mode "valid" takes a border off each side.
    borders = {dim: (like.sizes[dim] - sizes[dim]) // 2 for dim in dims if dim != channels}
    like = like.isel({dim: slice(cut, cut + sizes[dim]) for dim, cut in borders.items()})
    return type(like)(result, like.coords, dims, like.name, like.attrs)
