"""Eight floats as one value, for kernels whose rows are too short to vectorise by themselves.

The compiler's own vectorised loops check for overlap before each row and finish it one value at
a time, which takes most of the time on rows of 20 to 100 values. These operations become the
vector instructions of whatever CPU compiles them. They can be called from kernels only.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _Lanes) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _Lanes()
# Callers leave out the first parameter, which numba's own annotations do not know.
intrinsic: Callable[[Callable], Callable] = extending.intrinsic


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, array_type, array, arguments[1:3])
    return builder.bitcast(first, _VECTOR.as_pointer())


def _repeated(builder: Any, number: Any) -> Any:
    index = ir.IntType(32)
    first = builder.insert_element(_VECTOR(None), number, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, LANES)(None))


@intrinsic
def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """``array[row, column : column + LANES]`` of a C-ordered float64 array, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _lanes(array, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, values: Any) -> Any:
    """Write where `load` reads."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, types.intp, _lanes), emit


@intrinsic
def relax(typing: Any, known: Any, first_leg: Any, second_legs: Any) -> Any:
    """``minimum(known, first_leg + second_legs)``, where ``first_leg`` is one number."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        known, first_leg, second_legs = arguments
        detour = builder.fadd(_repeated(builder, first_leg), second_legs)
        return builder.select(builder.fcmp_ordered("<", detour, known), detour, known)

    return _lanes(_lanes, types.float64, _lanes), emit


@intrinsic
def add_ratio(typing: Any, totals: Any, numerator: Any, denominators: Any) -> Any:
    """``totals + numerator / denominators``, where ``numerator`` is one number."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        totals, numerator, denominators = arguments
        return builder.fadd(totals, builder.fdiv(_repeated(builder, numerator), denominators))

    return _lanes(_lanes, types.float64, _lanes), emit
