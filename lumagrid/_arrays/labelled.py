"""xarray's `DataArray`: kernels get the array inside it, and the result gets its labels."""

from collections.abc import Sequence
from typing import Any

from lumagrid._arrays import is_labelled


def matched(arrays: Sequence[Any], channel_axis: Any) -> list[Any]:
    """The arrays, with each labelled one in the order of the earlier one that is most like it."""
    result: list[Any] = []
    for array in arrays:
        if is_labelled(array) and (earlier := list(filter(is_labelled, result))):
            shared = [len(set(each.dims) & set(array.dims)) for each in earlier]
            leader = earlier[shared.index(max(shared))]
            array = array.transpose(*_order(array.dims, leader.dims, channel_axis))
        result.append(array)
    return result


def _order(dims: Sequence[Any], leader: Sequence[Any], channel_axis: Any) -> list[Any]:
    """Shared dimensions take the leader's order, and the array's own take the places left."""
    shared = [each for each in leader if each in dims]
    own = [each for each in dims if each not in leader]
    if len(dims) == len(leader):
        return [each if each in dims else own.pop(0) for each in leader]
    if len(shared) == len(leader) == len(dims) - 1:  # Only this array has channels.
        axis = len(shared) if channel_axis in (None, "auto") else channel_axis % len(dims)
        return [*shared[:axis], *own, *shared[axis:]]
    return [shared.pop(0) if each in leader else each for each in dims]


def unwrap(array: Any, load: bool = False) -> Any:
    """The array inside. `load` computes a lazy one, for a call that cannot be lazy itself."""
    return (array.compute() if load else array).data if is_labelled(array) else array


def wrap(result: Any, like: Any, channel_axis: int | None, like_axis: int | None) -> Any:
    """Label a result as its image is. Each axis argument is that of the channels, if any."""
    channels = "channel" if like_axis is None else like.dims[like_axis]
    dims = [each for each in like.dims if each != channels]
    if channel_axis is not None:
        dims.insert(channel_axis, channels)
    sizes = dict(zip(dims, result.shape, strict=True))
    if sizes.get(channels) != like.sizes.get(channels):  # These are other channels now.
        like = _without_labels_along(like, channels)
    # A blur in the mode "valid" takes a border off each side.
    borders = {dim: (like.sizes[dim] - sizes[dim]) // 2 for dim in dims if dim != channels}
    like = like.isel({dim: slice(cut, cut + sizes[dim]) for dim, cut in borders.items()})
    return type(like)(result, like.coords, dims, like.name, like.attrs)


def with_meaning_of(values: Any, result: Any, channel_axis: int | None) -> Any:
    """A result that has a guide's labels, with the name, attributes and channels of its values."""
    is_named = is_labelled(values)
    if channel_axis is not None:
        old = result.dims[channel_axis]
        result = _without_labels_along(result, old)
        if is_named and (new := values.dims[channel_axis]) not in set(result.dims) - {old}:
            labels = {
                name: each.variable for name, each in values.coords.items() if each.dims == (new,)
            }
            result = result.rename({old: new} if new != old else {}).assign_coords(labels)
    result.name, result.attrs = (values.name, values.attrs) if is_named else (None, {})
    return result


def _without_labels_along(array: Any, dim: Any) -> Any:
    return array.drop_vars([name for name, each in array.coords.items() if dim in each.dims])
