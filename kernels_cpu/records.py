"""Named tuples that cross from Python to compiled code as C structures.

A field's annotation gives its compiled type: `int` is int64, `float` is float32, `Double` is
float64, a pointer is an address on the Python side, and another record is nested.
"""

import struct
from functools import cache
from typing import Annotated, Any, TypeAlias, get_type_hints

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kernels_cpu.simd.core import ConstantType
from kernels_cpu.toolkit import cgutils

Double: TypeAlias = Annotated[float, types.float64]

_PLAIN = {int: types.int64, bool: types.int64, float: types.float32}
_FORMATS = {types.float32: "f", types.float64: "d"}


@cache
def compiled_type(annotation: Any) -> Any:
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    if hasattr(annotation, "__metadata__"):
        return annotation.__metadata__[0]
    fields = [compiled_type(f) for f in get_type_hints(annotation, include_extras=True).values()]
    return types.BaseTuple.from_types(fields, annotation)


def pack(record: Any) -> bytes:
    flat: list[Any] = []
    for field in record:
        if isinstance(field, tuple):
            flat += field
        else:
            flat.append(field)
    return _layout(record.__class__).pack(*flat)


@cache
def _layout(record: Any) -> struct.Struct:
    def spell(kind: Any) -> str:
        if isinstance(kind, types.BaseTuple):
            fields = "".join(map(spell, kind.types))
            alignment = "0q" if fields.strip("f") else ""  # As in C, that of the widest field.
            return alignment + fields + alignment
        return _FORMATS.get(kind, "q")

    return struct.Struct(spell(compiled_type(record)))


def unpacker(record: Any) -> Any:
    """A compiled function `(address, base)` that reads a record. Its pointers count from `base`."""
    kind = compiled_type(record)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = builder.inttoptr(arguments[0], context.get_value_type(kind).as_pointer())
        value = builder.load(source, align=1)
        for index, field in enumerate(kind.types):
            if isinstance(field, types.CPointer):
                offset = builder.extract_value(value, index)
                address = builder.add(arguments[1], builder.ptrtoint(offset, cgutils.intp_t))
                value = builder.insert_value(value, builder.inttoptr(address, offset.type), index)
        return value

    @intrinsic
    def unpack(_: Any, address: Any, base: Any) -> Any:
        return kind(types.intp, types.intp), generate

    return unpack


def compile_time(constants: tuple[Any, ...]) -> Any:
    """A compiled function that gives these constants, with their values as part of their types."""
    kinds = [ConstantType(c) if isinstance(c, int) else types.NumberClass(c) for c in constants]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            context.get_constant(types.int64, kind.literal_value)
            if isinstance(kind, ConstantType)
            else context.get_dummy_value()
            for kind in kinds
        ]
        return context.make_tuple(builder, signature.return_type, values)

    @intrinsic
    def known(_: Any) -> Any:
        return types.Tuple(kinds)(), generate

    return known


@intrinsic
def address_of(_: Any, buffer: Any) -> Any:
    """Where a pointer points, or where the data of an array or of bytes starts."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = arguments[0]
        if isinstance(buffer, types.Buffer):
            data = context.make_helper(builder, buffer, data).data
        return builder.ptrtoint(data, cgutils.intp_t)

    return types.intp(buffer), generate


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the function at an address from `compile_callback`, with a tuple of arguments."""
    plain = types.Tuple([types.unliteral(each) for each in arguments.types])

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        each = [builder.extract_value(values[1], index) for index in range(len(plain))]
        function = ir.FunctionType(ir.IntType(64), [value.type for value in each])
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), each)

    return types.int64(types.intp, plain), generate
