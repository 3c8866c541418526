# mypy: disallow-untyped-decorators=False
"""SIMD for kernels: vectors of eight float32 values, and tables rearranged to be read eight cells at a time.

A column has some tens of codes, too few for the compiler to vectorise a loop over them well. The operations here are
plain LLVM vector instructions, so they compile for any processor. They check no bounds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from emwem._kernels import kernel
from emwem.marginals import Layout

LANES = 8

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_Vector: Any = type("Vector", (types.Type,), {"__module__": __name__, "__qualname__": "_Vector"})
_vector = _Vector("Vector")
_square = types.UniTuple(_vector, LANES)
register_model(_Vector)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOATS))


def _element(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """The address of array[index], given the types and the values of the two."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    return builder.gep(array.data, [context.cast(builder, values[1], kinds[1], types.intp)])


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(_element(context, builder, signature.args, arguments), _FLOATS.as_pointer())


def _constant(value: float) -> Any:
    return ir.Constant(_FLOATS, [value] * LANES)


def _maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _call(builder: Any, name: str, vector: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), [vector])


def _on_values(signature: Any, emit: Callable[..., Any]) -> Any:
    return signature, lambda context, builder, _, arguments: emit(builder, *arguments)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """array[index : index + LANES] of a contiguous float32 array."""
    return _vector(array, index), lambda *call: call[1].load(_address(*call), align=4)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, index, vector), emit


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    def emit(builder: Any, scalar: Any) -> Any:
        vector = builder.insert_element(_constant(0.0), scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(vector, vector, ir.Constant(_INTEGERS, [0] * LANES))

    return _on_values(_vector(types.float32), emit)


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    return _on_values(_vector(left, right), lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def subtract(_: Any, left: Any, right: Any) -> Any:
    return _on_values(_vector(left, right), lambda builder, a, b: builder.fsub(a, b))


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    return _on_values(_vector(left, right), _maximum)


@intrinsic
def multiply(_: Any, left: Any, right: Any) -> Any:
    return _on_values(_vector(left, right), lambda builder, a, b: builder.fmul(a, b))


@intrinsic
def divide(_: Any, left: Any, right: Any) -> Any:
    return _on_values(_vector(left, right), lambda builder, a, b: builder.fdiv(a, b))


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return _on_values(_vector(vector), lambda builder, values: _call(builder, "sqrt", values))


def _reduced(builder: Any, combine: Callable[[Any, Any], Any], vector: Any) -> Any:
    for distance in (4, 2, 1):
        order = ir.Constant(_INTEGERS, [i ^ distance for i in range(LANES)])
        vector = combine(vector, builder.shuffle_vector(vector, vector, order))
    return builder.extract_element(vector, ir.IntType(32)(0))


@intrinsic
def sum_of(_: Any, vector: Any) -> Any:
    return _on_values(types.float32(vector), lambda builder, values: _reduced(builder, builder.fadd, values))


@intrinsic
def at_most(_: Any, vector: Any, bound: Any) -> Any:
    """1 where an element is at most the matching element of `bound`, and 0 elsewhere."""

    def emit(builder: Any, values: Any, bounds: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", values, bounds), _constant(1.0), _constant(0.0))

    return _on_values(_vector(vector, bound), emit)


@intrinsic
def zero_square(_: Any) -> Any:
    """A square is LANES vectors, which stay in registers."""
    return _square(), lambda context, builder, *_: context.make_tuple(builder, _square, [_constant(0.0)] * LANES)


@intrinsic
def add_runs(_: Any, square: Any, array: Any, offset: Any, starts: Any, first: Any) -> Any:
    """`square` with load(array, offset + starts[first + i]) added to its vector i. `starts` are uint32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = _element(context, builder, signature.args[1:3], arguments[1:3])
        places = _element(context, builder, signature.args[3:], arguments[3:])
        sums = []
        for i, vector in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
            start = builder.zext(builder.load(builder.gep(places, [cgutils.intp_t(i)])), cgutils.intp_t)
            run = builder.bitcast(builder.gep(data, [start]), _FLOATS.as_pointer())
            sums.append(builder.fadd(vector, builder.load(run, align=4)))
        return context.make_tuple(builder, _square, sums)

    return _square(square, array, offset, starts, first), emit


@intrinsic
def store_transposed(_: Any, array: Any, index: Any, square: Any) -> Any:
    """Stores element 0 of every vector, then element 1 of every vector, and so on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = cgutils.unpack_tuple(builder, arguments[2])
        # Each stage swaps one bit of the vector's number with the same bit of the element's.
        for bit in (1, 2, 4):
            low = ir.Constant(_INTEGERS, [LANES + (i ^ bit) if i & bit else i for i in range(LANES)])
            high = ir.Constant(_INTEGERS, [LANES + i if i & bit else i ^ bit for i in range(LANES)])
            vectors = [
                builder.shuffle_vector(vectors[k & ~bit], vectors[k | bit], high if k & bit else low)
                for k in range(LANES)
            ]
        address = _address(context, builder, signature, arguments)
        for k, vector in enumerate(vectors):
            builder.store(vector, builder.gep(address, [cgutils.intp_t(k)]), align=4)

    return types.void(array, index, square), emit


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """exp(x) for x up to 80, within 1e-5 of its value, and exactly 0 below -60."""

    def emit(builder: Any, x: Any) -> Any:
        power = builder.fmul(_maximum(builder, x, _constant(-61.0)), _constant(1.442695041))
        whole = _call(builder, "floor", power)
        fraction = builder.fsub(power, whole)
        # A polynomial for 2^fraction on [0, 1]; adding to the exponent bits then multiplies by 2^whole.
        result = _constant(0.01353417)
        for coefficient in (0.05201146, 0.24144275, 0.69300383, 1.00000259):
            result = builder.fadd(builder.fmul(result, fraction), _constant(coefficient))
        exponent = builder.shl(builder.fptosi(whole, _INTEGERS), ir.Constant(_INTEGERS, [23] * LANES))
        result = builder.bitcast(builder.add(builder.bitcast(result, _INTEGERS), exponent), _FLOATS)
        return builder.select(builder.fcmp_ordered(">", x, _constant(-60.0)), result, _constant(0.0))

    return _on_values(_vector(vector), emit)


@dataclass(frozen=True, eq=False)
class Views:
    """Marginals rearranged so that the codes of one column lie side by side.

    Each chosen column has a view of every marginal that contains it. Changing one cell of a row then reads one short
    run of each view.
    """

    first: NDArray[np.int64]
    """The i-th column has the views from first[i] to first[i + 1]."""
    columns: NDArray[np.int64]
    strides: NDArray[np.int64]
    """With `columns`, these give the start of a row's run within a view. The view's own column has stride 0."""
    starts: NDArray[np.int64]
    sources: NDArray[np.int64]
    """For each view: where its marginal starts in the layout, the column's size, and its stride there."""

    @classmethod
    def of(cls, layout: Layout, sizes: Sequence[int], columns: Sequence[int]) -> "Views":
        found = [np.nonzero((layout.columns == column) & (layout.strides > 0)) for column in columns]
        return cls.along(layout, sizes, found)

    @classmethod
    def along(cls, layout: Layout, sizes: Sequence[int], found: Sequence[tuple[NDArray[np.intp], ...]]) -> "Views":
        """`found` has, for each column, the positions of its marginals, and its axis in each."""
        marginal, axis = (np.concatenate(part) for part in zip(*found, strict=True))
        size = np.asarray(sizes, np.int64)[layout.columns[marginal, axis]]
        strides = layout.strides[marginal]
        later = np.arange(strides.shape[1]) > axis[:, None]
        moved = np.where(later, strides * size[:, None], strides)
        moved[np.arange(len(axis)), axis] = 0
        return cls(
            first=np.cumsum([0, *(len(part[0]) for part in found)]),
            columns=layout.columns[marginal],
            strides=moved,
            starts=np.concatenate([[0], np.cumsum(np.diff(layout.starts)[marginal])]),
            sources=np.column_stack([layout.starts[marginal], size, layout.strides[marginal, axis]]),
        )

    def copy_from(self, flat: NDArray[np.float32], padding: int = LANES) -> NDArray[np.float32]:
        """The views of `flat` in one array, padded so that a vector read at its end stays inside it."""
        tables = np.zeros(self.starts[-1] + padding, np.float32)
        _rearrange(flat, tables, self.starts, self.sources, False)
        return tables

    def add_back(self, tables: NDArray[np.float32], flat: NDArray[np.float32]) -> None:
        """Add views to `flat`, in its own arrangement."""
        _rearrange(flat, tables, self.starts, self.sources, True)


@kernel
def _rearrange(
    flat: NDArray[np.float32],
    tables: NDArray[np.float32],
    starts: NDArray[np.int64],
    sources: NDArray[np.int64],
    back: bool,
) -> None:
    u = np.uint64
    for view in range(len(sources)):
        size, inner = sources[view, 1], sources[view, 2]
        # The longer loop goes innermost.
        turns, length, turn, step = (inner, size, 1, inner) if size > inner else (size, inner, inner, 1)
        view_turn, view_step = (size, 1) if size > inner else (1, size)
        for offset in range(0, starts[view + 1] - starts[view], size * inner):
            for i in range(turns):
                source, target = sources[view, 0] + offset + i * turn, starts[view] + offset + i * view_turn
                if back:
                    for j in range(length):
                        flat[u(source + j * step)] += tables[u(target + j * view_step)]
                else:
                    for j in range(length):
                        tables[u(target + j * view_step)] = flat[u(source + j * step)]
