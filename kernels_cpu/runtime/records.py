"""Named tuples that cross from Python to compiled code as C structures.

A field's annotation gives its compiled type: `int` is int64, `float` is float32, `Double` is
float64, a pointer is packed as its address, and a record may hold records that hold no others.
"""

import struct
from functools import cache
from typing import Annotated, Any, TypeAlias, get_type_hints

from llvmlite import ir
from numba import types
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

from kernels_cpu.jit.toolkit import AttributeTemplate, cgutils
from kernels_cpu.simd.core import ConstantType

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


class ReferenceType(types.Type):
    """A record that is passed by its address, and that must not change while a kernel runs.

    A job has a hundred numbers. Passed by value, all would be copied in every call of a routine.
    """

    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"&{record.instance_class.__module__}.{record.instance_class.__name__}")

    def field_type(self, name: str) -> Any:
        """A nested record is a reference too, unless its fields have one type, to be indexed."""
        kind = self.record.types[self.record.fields.index(name)]
        return ReferenceType(kind) if isinstance(kind, types.NamedTuple) else kind


def reference(record: Any) -> ReferenceType:
    return ReferenceType(compiled_type(record))


@register_model(ReferenceType)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: ReferenceType) -> None:
        super().__init__(manager, kind, manager.lookup(kind.record).get_value_type().as_pointer())

    def from_argument(self, builder: Any, value: Any) -> Any:
        """LLVM moves a load out of a loop only if it knows that the load cannot fail."""
        if isinstance(value, ir.Argument):
            value.attributes.dereferenceable = _layout(self.fe_type.record.instance_class).size
        return value


@infer_getattr
class _Fields(AttributeTemplate):
    key = ReferenceType

    def generic_resolve(self, kind: ReferenceType, name: str) -> Any:
        return kind.field_type(name) if name in kind.record.fields else None


@lower_getattr_generic(ReferenceType)
def _load_field(context: Any, builder: Any, kind: ReferenceType, record: Any, name: str) -> Any:
    field = cgutils.gep_inbounds(builder, record, 0, kind.record.fields.index(name))
    if isinstance(kind.field_type(name), ReferenceType):
        return field
    value = builder.load(field, align=1)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def unpacker(record: Any) -> Any:
    """A compiled function that reads a whole record from an address."""
    kind = compiled_type(record)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = builder.inttoptr(arguments[0], context.get_value_type(kind).as_pointer())
        return builder.load(source, align=1)

    @intrinsic
    def unpack(_: Any, address: Any) -> Any:
        return kind(types.intp), generate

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
