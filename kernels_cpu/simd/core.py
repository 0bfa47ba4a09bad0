"""The vector and pointer types, and helpers for writing their IR."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from kernels_cpu.jit.toolkit import Conversion, cgutils

I32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


class PointerType(types.CPointer):
    """Numba's C pointer, with `pointer + count`. Unlike an array, it has no reference count."""


class ConstantType(types.Integer):
    """An integer whose value is in its type. Unlike a literal, it stays so through calls."""

    def __init__(self, value: int) -> None:
        self.literal_value = value
        super().__init__("int64")

    @property
    def key(self) -> int:
        return self.literal_value

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        return "constant", (self.literal_value,)

    def can_convert_to(self, context: Any, other: Any) -> Any:
        conversion = context.can_convert(types.int64, other)
        return conversion and max(conversion, Conversion.promote)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


@register_model(ConstantType)
class _ConstantModel(models.IntegerModel):
    def from_argument(self, builder: Any, value: Any) -> Any:
        """Ignore what was passed, so that LLVM knows the value inside the function too."""
        return self.be_type(self.fe_type.literal_value)


register_model(PointerType)(models.PointerModel)

# These exist only in compiled code. Records take the types of their fields from the annotations.
Vector: TypeAlias = Any
Pointer: TypeAlias = Any
Floats: TypeAlias = Annotated[Any, PointerType(types.float32)]
Doubles: TypeAlias = Annotated[Any, PointerType(types.float64)]
Ints: TypeAlias = Annotated[Any, PointerType(types.int32)]


def constant(like: Any, value: float) -> Any:
    """A constant with the IR type of `like`."""
    return ir.Constant(like.type, [value] * like.type.count)


def shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Pick `lanes` out of two IR vectors laid end to end."""
    picks = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def concatenate(builder: Any, parts: Sequence[Any]) -> Any:
    """Join IR vectors. The last is repeated to make their number a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return parts[0]


def emit_broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return shuffle(builder, single, single, [0] * lanes)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def fence(builder: Any, floats: Any) -> Any:
    """The same vector. It emits nothing, but LLVM merges no operations across it."""
    return call_llvm(builder, f"llvm.arithmetic.fence.{suffix(floats.type)}", floats.type, floats)


def suffix(vector: Any) -> str:
    """How an IR vector type is spelled in the names of LLVM's intrinsics."""
    return f"v{vector.count}{vector.element.intrinsic_name}"
