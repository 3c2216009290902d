"""A Numba SIMD type that holds eight float64 values and does element-wise arithmetic.

Small-matrix algorithms have loops too short for a compiler to vectorise. Written over this type
they read like the scalar algorithm, and solve eight problems in parallel on any processor.
"""

import operator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_cast, models, overload, register_model
from numba.np.arrayobj import populate_array

from models.arrays import Doubles
from models.kernels.jit import kernel

LANE_COUNT = 8

# An array of SIMD vectors exists only inside Numba kernels, so it has no Python type.
LaneArray = Any


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return numba.core.typeconv.Conversion.safe if other == types.float64 else None


_LANES = _LanesType()
_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


@lower_cast(types.float64, _LanesType)
def _broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    first_lane = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first_lane, first_lane, ir.VectorType(ir.IntType(32), LANE_COUNT)(None)
    )


def _define_operator(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply_instruction(typing: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return _LANES(_LANES, _LANES), generate_code

    def apply_operator(left: Any, right: Any) -> Any:
        return apply_instruction(left, right)

    def select_overload(left: Any, right: Any) -> Any:
        return apply_operator if _LANES in (left, right) else None

    for function in operators:
        overload(function)(select_overload)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)


def _declare_llvm_function(name: str, arity: int) -> tuple[Any, Any]:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR, [_VECTOR] * arity)
        function = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.{name}.v{LANE_COUNT}f64"
        )
        return builder.call(function, arguments)

    return _LANES(*[_LANES] * arity), generate_code


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    return _declare_llvm_function("sqrt", 1)


@intrinsic
def copysign(typing: Any, size: Any, sign: Any) -> Any:
    return _declare_llvm_function("copysign", 2)


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Any:
    return _declare_llvm_function("maxnum", 2)


@intrinsic
def view_as_lanes(typing: Any, array: Any) -> Any:
    """View a contiguous float64 `array` (..., LANE_COUNT) as an array (...) of SIMD vectors."""
    if array.dtype != types.float64 or array.layout != "C":
        return None
    view = types.Array(_LANES, array.ndim - 1, "C", aligned=False)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(array)(context, builder, arguments[0])
        target = context.make_array(view)(context, builder)
        populate_array(
            target,
            data=builder.bitcast(source.data, target.data.type),
            shape=cgutils.unpack_tuple(builder, source.shape)[:-1],
            strides=cgutils.unpack_tuple(builder, source.strides)[:-1],
            itemsize=8 * LANE_COUNT,
            meminfo=source.meminfo,
        )
        context.nrt.incref(builder, view, target._getvalue())
        return target._getvalue()

    return view(array), generate_code


@kernel
def zeros(shape: tuple[int, ...]) -> Doubles:
    """Allocate float64 zeros (*shape, LANE_COUNT), aligned to a cache line."""
    count = LANE_COUNT
    for length in shape:
        count *= length
    memory = np.zeros(count + LANE_COUNT)
    start = -(np.int64(memory.ctypes.data) // 8) % LANE_COUNT
    return memory[start : start + count].reshape((*shape, LANE_COUNT))
