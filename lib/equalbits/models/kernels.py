"""CPU kernels in Numba: Winograd's convolution and max pooling, with BatchNorm and ReLU folded into their reads.

Maps are float32 (n, side, side, channels), with channels a multiple of `LANES`. `affine` (3, channels) holds a gain, a
shift and a floor, and a kernel reads each value x as max(gain·x + shift, floor). The first size of a weight is a
multiple of `ROWS` and its last one of `LANES`. A *spectrum* holds transformed tiles
as (points, channels / LANES, rows, LANES), flattened after the points.

It is all one file because Numba's cache notices a change only in the file of the function that it compiled.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy import ndarray

numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # PyTorch's threads, and no second pool beside them

LANES = 16
ROWS = 4  # of a matrix product, held in registers
LINE = 64  # bytes in a line of the cache

# Winograd's F(4, 3) at the points 0, ±1, ±2 and ∞: four outputs of a three-tap filter from six products.
TILE = np.array([[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
                 [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]])  # fmt: skip
FILTER = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
OUTPUT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]).T
# After 2× upsampling, a tile's six values are four pixels. They cancel at the point −1, which leaves five products.
REPEATED, KEPT = np.eye(4)[[0, 1, 1, 2, 2, 3]], [0, 1, 3, 4, 5]


# Vectors of LANES values. Left to itself, the compiler vectorises loops this short badly or not at all.


class Vector(types.Type):
    pass


vector, VECTOR = Vector("vector"), ir.VectorType(ir.FloatType(), LANES)
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))
for _operation, _instruction in ((operator.add, "fadd"), (operator.mul, "fmul")):
    type_callable(_operation)(lambda _: lambda a, b: vector if a == b == vector else None)
    lower_builtin(_operation, Vector, Vector)(
        lambda _, code, __, values, name=_instruction: getattr(code, name)(*values, flags=["contract"])
    )


def _pointer(context: Any, code: Any, kind: Any, array: Any, offset: Any) -> Any:
    """The place of a vector in a contiguous array, counted in values whatever its shape."""
    if kind.dtype != types.float32:
        raise TypeError(f"the kernels take float32, not {kind.dtype}")
    return code.bitcast(code.gep(context.make_array(kind)(context, code, array).data, [offset]), VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    return vector(array, types.intp), lambda c, code, _, values: code.load(_pointer(c, code, array, *values), align=4)


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, code: Any, _: Any, values: Any) -> None:
        code.store(values[2], _pointer(context, code, array, *values[:2]), align=4)

    return types.void(array, types.intp, vector), emit


@intrinsic
def spread(_: Any, value: Any) -> Any:
    def emit(context: Any, code: Any, _: Any, values: Any) -> Any:
        first = code.insert_element(VECTOR(None), values[0], ir.IntType(32)(0))
        return code.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return vector(types.float32), emit


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return vector(*[vector] * 4), lambda c, code, _, v: code.select(code.fcmp_ordered(">", *v[:2]), *v[2:])


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """A hint to bring memory into the second-level cache. No address can make it fail."""

    def emit(context: Any, code: Any, _: Any, values: Any) -> None:
        arguments = [code.inttoptr(values[0], VECTOR.as_pointer()), *map(ir.IntType(32), (0, 2, 1))]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        code.call(code.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), arguments)

    return types.void(types.intp), emit


def _sandwich(matrix: ndarray, add: bool) -> Any:
    """matrix · tile · matrixᵀ, unrolled and without its zeros. A tile is an array, an offset and two strides."""

    def emit(context: Any, code: Any, signature: Any, values: Any) -> None:
        def at(first: int, row: int, column: int) -> Any:
            array, offset, down, across = values[first : first + 4]
            steps = code.add(code.mul(down, down.type(row)), code.mul(across, down.type(column)))
            return _pointer(context, code, signature.args[first], array, code.add(offset, steps))

        def apply(line: Any) -> list[Any]:
            plus, times = (functools.partial(f, flags=["contract"]) for f in (code.fadd, code.fmul))
            terms = ([times(v, VECTOR(float(w))) for w, v in zip(row, line, strict=True) if w] for row in matrix)
            return [functools.reduce(plus, row) for row in terms]

        span = range(matrix.shape[1])
        half = [apply([code.load(at(0, row, column), align=4) for column in span]) for row in span]
        for column, line in enumerate(zip(*half, strict=True)):
            for row, value in enumerate(apply(line)):
                place = at(4, row, column)
                code.store(code.fadd(value, code.load(place, align=4)) if add else value, place, align=4)

    @intrinsic
    def sandwich(_: Any, source: Any, a: Any, b: Any, c: Any, target: Any, d: Any, e: Any, f: Any) -> Any:
        return types.void(source, *[types.intp] * 3, target, *[types.intp] * 3), emit

    return sandwich


# The pieces of a convolution


def _compiled(name: str, closure: Callable[..., None]) -> Callable[..., None]:
    """Numba links cached code by name. Closures that shared one could stand in for each other, and give garbage."""
    closure.__qualname__ = name
    return njit(closure)


@njit
def _rows(tiles: int) -> int:
    return -(-tiles // ROWS) * ROWS


@njit
def _spectrum(scale: int, rows: int, channels: int) -> ndarray:
    """Unfilled. A point has a spare vector, or all of a tile's points would fall in one set of the cache."""
    points, length = (7 - scale) ** 2, rows * channels + LANES
    room = np.empty(points * length + LANES, np.float32)
    aligned = LANES - np.intp(room.ctypes.data) // 4 % LANES
    return room[aligned : aligned + points * length].reshape(points, length)


def _transform(name: str, plain: ndarray, upsampled: ndarray, back: bool, add: bool = False) -> Callable[..., None]:
    """Takes `count` tiles of some maps into a spectrum, or `back` by the transpose. They stand `step` pixels apart."""
    first, second = (_sandwich(matrix.T if back else matrix, add) for matrix in (plain, upsampled))
    widths = plain.shape[1], upsampled.shape[1]

    def transform(
        maps: ndarray, spectrum: ndarray, rows: int, first_row: int, start: int, count: int, step: int, scale: int
    ) -> None:
        _, side, _, channels = maps.shape
        across, down, point = (side - widths[scale - 1]) // step + 1, side * channels, spectrum.shape[1]
        corners, line = np.empty(count, np.intp), (7 - scale) * point
        for slot in range(count):
            image, tile = divmod(start + slot, across * across)
            corners[slot] = (image * side + tile // across * step) * down + tile % across * step * channels
        for channel in range(0, channels, LANES):
            for slot in range(count):
                here, there = corners[slot] + channel, channel * rows + (first_row + slot) * LANES
                if back and scale == 1:
                    first(spectrum, there, line, point, maps, here, down, channels)
                elif back:
                    second(spectrum, there, line, point, maps, here, down, channels)
                elif scale == 1:
                    first(maps, here, down, channels, spectrum, there, line, point)
                else:
                    second(maps, here, down, channels, spectrum, there, line, point)

    return _compiled(f"{name}_{back}", transform)


_enter, _enter_back = (_transform("tile", TILE, TILE[KEPT] @ REPEATED, back, add=back) for back in (False, True))
_filter, _filter_back = (_transform("filter", FILTER, FILTER[KEPT], back) for back in (False, True))
_leave_back, _leave = (_transform("output", OUTPUT, OUTPUT[KEPT], back) for back in (False, True))


def _product(transposed: bool) -> Callable[..., None]:
    """At every point c = a·b, or c += aᵀ·b, where c is `rows` × `columns` and the sum has `depth` terms.

    Memory is idle during a product, so it also fetches the two stretches in `ahead`, each an address and a length.
    """
    apart, run = (1, 1) if transposed else (LANES, ROWS)

    def product(a: ndarray, b: ndarray, c: ndarray, rows: int, depth: int, columns: int, ahead: Any) -> None:
        stored, values, turns = _rows(depth), a.reshape(-1), len(a) * (columns // LANES) * (rows // ROWS)
        (one, one_length), (other, other_length) = ahead
        one_lines, other_lines = -(-one_length // (LINE * turns)), -(-other_length // (LINE * turns))
        for point in range(len(a)):
            for column in range(0, columns, LANES):
                for row in range(0, rows, ROWS):
                    for _ in range(one_lines):
                        prefetch(one := one + LINE)
                    for _ in range(other_lines):
                        prefetch(other := other + LINE)
                    left = point * a.shape[1] + ((row & -LANES) * stored + row % LANES if transposed else row * LANES)
                    right, at = point * b.shape[1] + column * stored, point * c.shape[1] + column * rows + row * LANES
                    p = q = r = s = spread(0)
                    if transposed:
                        p, q, r, s = load(c, at), load(c, at + LANES), load(c, at + 2 * LANES), load(c, at + 3 * LANES)
                    for turn in range(depth // run):
                        term = turn * run
                        start = left + (term * LANES if transposed else (term & -LANES) * rows + term % LANES)
                        for more in range(run):
                            line, first = load(b, right + (term + more) * LANES), start + more
                            p = p + line * spread(values[np.uintp(first)])
                            q = q + line * spread(values[np.uintp(first + apart)])
                            r = r + line * spread(values[np.uintp(first + 2 * apart)])
                            s = s + line * spread(values[np.uintp(first + 3 * apart)])
                    store(c, at, p)
                    store(c, at + LANES, q)
                    store(c, at + 2 * LANES, r)
                    store(c, at + 3 * LANES, s)

    return _compiled(f"product_{transposed}", product)


_multiply, _accumulate = _product(False), _product(True)


@njit
def _unpack(affine: ndarray, channel: int) -> Any:
    return load(affine, channel), load(affine, affine.shape[1] + channel), load(affine, 2 * affine.shape[1] + channel)


@njit
def _tally(sums: ndarray, image: int, channel: int, first: Any, second: Any) -> None:
    at = 2 * image * sums.shape[2] + channel
    store(sums, at, load(sums, at) + first)
    store(sums, at + sums.shape[2], load(sums, at + sums.shape[2]) + second)


@njit
def _read(x: ndarray, affine: ndarray, padded: ndarray) -> None:
    """Fill the inside of `padded`, whose border stays 0."""
    count, side, _, channels = x.shape
    for line in range(count * side):
        inside = ((line + line // side * 2 + 1) * (side + 2) + 1) * channels - line * side * channels
        for channel in range(0, channels, LANES):
            gain, shift, floor = _unpack(affine, channel)
            for column in range(side):
                at = (line * side + column) * channels + channel
                value = load(x, at) * gain + shift
                store(padded, inside + at, if_above(floor, value, floor, value))  # in this order, a NaN stays one


@njit
def _read_back(x: ndarray, affine: ndarray, pull: ndarray, d_x: ndarray, d_affine: ndarray) -> None:
    count, side, _, channels = x.shape
    for line in range(count * side):
        inside = ((line + line // side * 2 + 1) * (side + 2) + 1) * channels - line * side * channels
        for channel in range(0, channels, LANES):
            gain, shift, floor = _unpack(affine, channel)
            d_gain = d_shift = zero = spread(0)
            for column in range(side):
                at = (line * side + column) * channels + channel
                passed = if_above(load(x, at) * gain + shift, floor, load(pull, inside + at), zero)
                d_gain, d_shift = d_gain + passed * load(x, at), d_shift + passed
                store(d_x, at, passed * gain)
            _tally(d_affine, line // side, channel, d_gain, d_shift)


@njit
def _sum(y: ndarray, sums: ndarray) -> None:
    count, side, _, channels = y.shape
    for line in range(count * side):
        for channel in range(0, channels, LANES):
            total = squares = spread(0)
            for column in range(side):
                value = load(y, (line * side + column) * channels + channel)
                total, squares = total + value, squares + value * value
            _tally(sums, line // side, channel, total, squares)


@njit
def _sum_back(y: ndarray, d_y: ndarray, d_sums: ndarray, pull: ndarray) -> None:
    count, side, _, channels = y.shape
    for line in range(count * side):
        for channel in range(0, channels, LANES):
            place = line // side * 2 * channels + channel
            d_total, d_squares = load(d_sums, place), load(d_sums, place + channels) * spread(2)
            for column in range(side):
                at = (line * side + column) * channels + channel
                store(pull, at, load(d_y, at) + d_total + load(y, at) * d_squares)


@njit
def _blocks(x: ndarray, y: ndarray, scale: int) -> Any:
    """Tiles in an image, tiles and images at a time, and room for them. It stays in the cache, unlike a whole batch."""
    tiles, block = (y.shape[1] // 4) ** 2, 32 if x.shape[3] * y.shape[3] <= 2048 else 64
    group = max(1, block // tiles)
    padded = np.zeros((group, x.shape[1] + 2, x.shape[1] + 2, x.shape[3]), np.float32)
    return tiles, block, group, padded, _spectrum(scale, block, x.shape[3]), _spectrum(scale, block, y.shape[3])


@njit
def _ahead(one: ndarray, other: ndarray, image: float, images: float) -> Any:
    """Where some images lie in two arrays, in bytes."""
    a, b = one.strides[0], other.strides[0]
    return (int(one.ctypes.data + image * a), int(images * a)), (int(other.ctypes.data + image * b), int(images * b))


@njit
def _convolve(x: ndarray, affine: ndarray, filters: ndarray, depth: int, scale: int, y: ndarray, sums: ndarray) -> None:
    tiles, block, group, padded, inputs, outputs = _blocks(x, y, scale)
    for first in range(0, len(x), group):
        some, total = slice(first, first + group), min(group, len(x) - first) * tiles
        _read(x[some], affine, padded)
        for start in range(0, total, block):
            count = min(block, total - start)
            _enter(padded, inputs, _rows(count), 0, start, count, 4 // scale, scale)
            ahead = _ahead(x[group:], y, first + start / tiles, count / tiles)
            _multiply(inputs, filters, outputs, _rows(count), depth, y.shape[3], ahead)
            _leave(y[some], outputs, _rows(count), 0, start, count, 4, scale)
        _sum(y[some], sums[some])


@njit
def _convolve_back(
    x: ndarray, affine: ndarray, filters: ndarray, scale: int, y: ndarray,
    d_y: ndarray, d_sums: ndarray, d_x: ndarray, d_affine: ndarray, d_weight: ndarray,
) -> None:  # fmt: skip
    tiles, block, group, padded, inputs, outputs = _blocks(x, y, scale)
    pull, d_padded, d_filters = (
        np.empty_like(y[:group]),
        np.empty_like(padded),
        _spectrum(scale, len(d_weight), x.shape[3]),
    )
    d_filters.reshape(-1).fill(0)
    for first in range(0, len(x), group):
        some, total = slice(first, first + group), min(group, len(x) - first) * tiles
        _read(x[some], affine, padded)
        _sum_back(y[some], d_y[some], d_sums[some], pull)
        d_padded.reshape(-1).fill(0)
        for start in range(0, total, block):
            count = min(block, total - start)
            _enter(padded, inputs, _rows(count), 0, start, count, 4 // scale, scale)
            _leave_back(pull, outputs, _rows(count), 0, start, count, 4, scale)
            ahead = _ahead(y[group:], d_y[group:], first + start / tiles, count / tiles)
            _accumulate(outputs, inputs, d_filters, len(d_weight), count, x.shape[3], ahead)
            if len(d_x):
                ahead = _ahead(x[group:], d_x, first + start / tiles, count / tiles)
                _multiply(outputs, filters, inputs, _rows(count), len(d_weight), x.shape[3], ahead)
                _enter_back(d_padded, inputs, _rows(count), 0, start, count, 4 // scale, scale)
        if len(d_x):
            _read_back(x[some], affine, d_padded, d_x[some], d_affine[some])
    _filter_back(d_weight, d_filters, len(d_weight), 0, 0, len(d_weight), 4, scale)


@njit
def _pool(x: ndarray, affine: ndarray, y: ndarray, d_x: ndarray, d_affine: ndarray) -> None:
    """Given a `d_x` to fill, this is the backward pass, and `y` is the output's gradient."""
    count, side, _, channels = y.shape
    down, back = 2 * side * channels, len(d_x) > 0
    for line in range(count * side):
        for channel in range(0, channels, LANES):
            gain, shift, floor = _unpack(affine, channel)
            d_gain = d_shift = zero = spread(0)
            for column in range(side):
                at, corner = (
                    (line * side + column) * channels + channel,
                    2 * (line * down + column * channels) + channel,
                )
                places, best, total = (corner, corner + channels, corner + down, corner + down + channels), floor, zero
                for place in range(4):
                    value = load(x, places[place]) * gain + shift
                    best, total = if_above(best, value, best, value), total + value
                if not back:
                    store(y, at, best + total * zero)  # which keeps a NaN
                    continue
                pull = if_above(best, floor, load(y, at), zero)
                d_shift = d_shift + pull
                for place in range(4):  # of equal values, the first takes it all
                    raw = load(x, places[place])
                    value = raw * gain + shift
                    passed, pull = if_above(best, value, zero, pull), if_above(best, value, pull, zero)
                    d_gain = d_gain + passed * raw
                    store(d_x, places[place], passed * gain)
            if back:
                _tally(d_affine, line // side, channel, d_gain, d_shift)


# What PyTorch calls. Each thread takes its share of the images.


@njit
def _share(x: ndarray, thread: int, threads: int) -> slice:
    return slice(len(x) * np.intp(thread) // threads, len(x) * (np.intp(thread) + 1) // threads)


@njit(parallel=True)
def _filters(threads: int, weight: ndarray, scale: int) -> ndarray:
    spectrum = _spectrum(scale, len(weight), weight.shape[3])
    for thread in prange(threads):
        own = _share(weight, thread, threads)
        _filter(weight, spectrum, len(weight), own.start, own.start, own.stop - own.start, 4, scale)
    return spectrum


@njit(parallel=True, cache=True)
def convolve(threads: int, x: ndarray, affine: ndarray, weight: ndarray, scale: int, y: ndarray, sums: ndarray) -> None:
    """`weight` is (inputs, 3, 3, outputs). Adds each image's sums of y and of y² to `sums` (n, 2, outputs)."""
    filters = _filters(threads, weight, scale)
    for thread in prange(threads):
        own = _share(x, thread, threads)
        _convolve(x[own], affine, filters, len(weight), scale, y[own], sums[own])


@njit(parallel=True, cache=True)
def convolve_back(
    threads: int, x: ndarray, affine: ndarray, weight: ndarray, scale: int, y: ndarray,
    d_y: ndarray, d_sums: ndarray, d_x: ndarray, d_affine: ndarray, d_weight: ndarray,
) -> None:  # fmt: skip
    """`weight` is (outputs, 3, 3, inputs). `d_affine` has a term per image, and `d_weight` one per thread."""
    filters = _filters(threads, weight, scale)
    for thread in prange(threads):
        own = _share(x, thread, threads)
        _convolve_back(
            x[own], affine, filters, scale, y[own], d_y[own], d_sums[own], d_x[own], d_affine[own], d_weight[thread]
        )


@njit(parallel=True, cache=True)
def pool(threads: int, x: ndarray, affine: ndarray, y: ndarray, d_x: ndarray, d_affine: ndarray) -> None:
    for thread in prange(threads):
        own = _share(x, thread, threads)
        _pool(x[own], affine, y[own], d_x[own], d_affine[own])
