"""Vectors of float32 as a Numba type, for kernels whose sums must stay in registers.

Arithmetic works between vectors, and between a vector and a number. Memory is reached by a pointer or a plain address,
so a kernel checks no bounds: its caller must. Every `at` and `step` counts elements.
An operation's first parameter, the LLVM builder, is left out when a kernel calls it: `load(x, i)`.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

F = TypeVar("F", bound=Callable[..., Any])
Pointer = Any
LANES = 16
"""Two registers of AVX2, one of AVX-512, or four of NEON."""
_FLOAT, _INT, _WORD = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)
_QUARTER = ir.VectorType(_FLOAT, 4)


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_lanes = _Lanes("Lanes")
_i64 = types.int64
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


_register = cache(register_jitable(error_model="numpy", fastmath={"contract"}, no_cfunc_wrapper=True, no_rewrites=True))


def subroutine(function: F) -> F:
    """Let kernels call this function. It has no wrapper for Python, which halves its compiling."""
    _register(function)
    return function


def _shuffled(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(order)), order))


def _repeated(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, _INT(0))
    return _shuffled(builder, one, one, [0] * LANES)


def _lowered(emit: Callable[..., Any], kinds: Any) -> Any:
    """`emit(builder, *arguments)` as Numba calls it, with each argument cast to its kind."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def converted(value: Any, given: Any, kind: Any) -> Any:
            if isinstance(given, types.CPointer):
                return builder.ptrtoint(value, _WORD)
            if kind is _lanes and given != _lanes:
                return _repeated(builder, context.cast(builder, value, given, types.float32))
            return context.cast(builder, value, given, kind)

        result = emit(builder, *map(converted, values, signature.args, kinds))
        return context.get_dummy_value() if signature.return_type == types.void else result

    return lower


def operation(returns: Any, *kinds: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function that emits LLVM code callable from a kernel. It takes no time to compile."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(_: Any, given: Any, keywords: Any) -> Any:
            return returns(*given) if len(given) == len(kinds) else None

        infer_global(emit, types.Function(type("Template", (AbstractTemplate,), {"key": emit, "generic": typed})))
        lower_builtin(emit, types.VarArg(types.Any))(_lowered(emit, kinds))
        return emit

    return define


def _arithmetic(function: Any, name: str) -> None:
    lower = _lowered(lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"]), (_lanes, _lanes))
    type_callable(function)(lambda _: lambda a, b: _lanes if _lanes in (a, b) else None)
    for pair in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
        lower_builtin(function, *pair)(lower)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _arithmetic(getattr(operator, _name), _code)
    _arithmetic(getattr(operator, f"i{_name}"), _code)


def _call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), values)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, f"fmuladd.v{LANES}f32", _VECTOR, a, b, c)


def _place(builder: Any, address: Any, at: Any, kind: Any = _VECTOR) -> Any:
    return builder.bitcast(builder.gep(builder.inttoptr(address, _FLOAT.as_pointer()), [at]), kind.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    """A mask of the first `count` lanes."""
    limit = _repeated(builder, builder.trunc(count, _INT))
    return builder.icmp_signed("<", ir.Constant(_INTS, list(range(LANES))), limit)


@operation(_lanes, _lanes)
def splat(builder: Any, value: Any) -> Any:
    """A number in every lane."""
    return value


@operation(_lanes, _i64, _i64)
def load(builder: Any, address: Any, at: Any) -> Any:
    return builder.load(_place(builder, address, at), align=4)


@operation(types.void, _i64, _i64, _lanes)
def store(builder: Any, address: Any, at: Any, value: Any) -> None:
    builder.store(value, _place(builder, address, at), align=4)


@operation(_lanes, _i64, _i64, _i64, _lanes)
def masked_load(builder: Any, address: Any, at: Any, count: Any, otherwise: Any) -> Any:
    """Only the first `count` lanes touch memory."""
    place = _place(builder, address, at)
    if _has_masked_moves():
        return _load_first(builder, place, count, otherwise)
    result = cgutils.alloca_once(builder, _VECTOR)
    with builder.if_else(_at_least(builder, count, LANES), likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(place, align=4), result)
        with part:
            value = _load_by_quarters(builder, place, count)
            builder.store(builder.select(_first(builder, count), value, otherwise), result)
    return builder.load(result)


@operation(types.void, _i64, _i64, _i64, _lanes)
def masked_store(builder: Any, address: Any, at: Any, count: Any, value: Any) -> None:
    place = _place(builder, address, at)
    with builder.if_else(_at_least(builder, count, LANES)) as (whole, part):
        with whole:  # A masked store is many times slower.
            builder.store(value, place, align=4)
        with part:
            store_part = _store_first if _has_masked_moves() else _store_by_quarters
            store_part(builder, place, count, value)


def _has_masked_moves() -> bool:
    """Processors with vectors of 128 bits have none, and LLVM stands in for one with a branch for each lane."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return "+avx" in features.split(",")


def _at_least(builder: Any, count: Any, least: int) -> Any:
    return builder.icmp_signed(">=", count, _WORD(least))


def _load_first(builder: Any, place: Any, count: Any, otherwise: Any) -> Any:
    mask = _first(builder, count)
    return _call(builder, f"masked.load.v{LANES}f32.p0", _VECTOR, place, _INT(4), mask, otherwise)


def _store_first(builder: Any, place: Any, count: Any, value: Any) -> None:
    _call(builder, f"masked.store.v{LANES}f32.p0", ir.VoidType(), value, place, _INT(4), _first(builder, count))


def _load_by_quarters(builder: Any, place: Any, count: Any) -> Any:
    """Fewer than all the lanes: four at a time, but the last few one by one. The other lanes hold anything."""
    quarters = [cgutils.alloca_once(builder, _QUARTER) for _ in range(4)]
    with builder.if_then(_at_least(builder, count, 1)):
        rest = _QUARTER(None)
        for lane, number in enumerate(_last_numbers(builder, place, count)):
            rest = builder.insert_element(rest, builder.load(number), _INT(lane))
        for quarter in quarters:
            builder.store(rest, quarter)
        for i in range(3):
            with builder.if_then(_at_least(builder, count, 4 * i + 4)):
                builder.store(builder.load(_quarter(builder, place, i), align=4), quarters[i])
    a, b, c, d = map(builder.load, quarters)
    halves = _shuffled(builder, a, b, list(range(8))), _shuffled(builder, c, d, list(range(8)))
    return _shuffled(builder, *halves, list(range(LANES)))


def _store_by_quarters(builder: Any, place: Any, count: Any, value: Any) -> None:
    quarters = [_shuffled(builder, value, value, list(range(4 * i, 4 * i + 4))) for i in range(4)]
    with builder.if_then(_at_least(builder, count, 1)):
        rest = cgutils.alloca_once_value(builder, quarters[0])
        for i in range(3):
            with builder.if_then(_at_least(builder, count, 4 * i + 5)):
                builder.store(quarters[i], _quarter(builder, place, i), align=4)
                builder.store(quarters[i + 1], rest)
        # From the last lane down, so that a place that is named twice ends with its own number.
        for lane, number in reversed(list(enumerate(_last_numbers(builder, place, count)))):
            builder.store(builder.extract_element(builder.load(rest), _INT(lane)), number)


def _quarter(builder: Any, place: Any, i: int) -> Any:
    return builder.gep(builder.bitcast(place, _QUARTER.as_pointer()), [_INT(i)])


def _last_numbers(builder: Any, place: Any, count: Any) -> list[Any]:
    """The four places of the last quarter that `count` reaches into. Any that lie past the end repeat the last."""
    numbers = builder.bitcast(place, _FLOAT.as_pointer())
    last = builder.sub(count, _WORD(1))
    start = builder.and_(last, _WORD(~3))
    lanes = (_call(builder, "smin.i64", _WORD, builder.add(start, _WORD(lane)), last) for lane in range(4))
    return [builder.gep(numbers, [lane]) for lane in lanes]


@operation(_lanes, _lanes, _lanes, _lanes, _lanes)
def if_less(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes` where a < b, and `no` elsewhere, which includes NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), yes, no)


@operation(_i64, _lanes)
def nonzero_mask(builder: Any, value: Any) -> Any:
    """A bit for each lane."""
    flags = builder.fcmp_unordered("!=", value, _VECTOR(0.0))
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), _WORD)


@operation(types.float32, _lanes)
def reduce_sum(builder: Any, value: Any) -> Any:
    while value.type.count > 1:
        half = value.type.count // 2
        value = builder.fadd(*(_shuffled(builder, value, value, list(range(at, at + half))) for at in (0, half)))
    return builder.extract_element(value, _INT(0))


@operation(_lanes, _lanes, _lanes)
def exp_minus(builder: Any, z: Any, less: Any) -> Any:
    """exp(z) − `less`, exact to rounding even near 0. z is held within ±40, so that nothing turns subnormal later."""
    for test, limit in (("<", _VECTOR(-40.0)), (">", _VECTOR(40.0))):
        z = builder.select(builder.fcmp_ordered(test, z, limit), limit, z)

    multiply_add = partial(_multiply_add, builder)
    # exp(z) = 2ⁿ exp(r). Adding 1.5 × 2²³ rounds to a whole number, and leaves it in the lowest bits.
    shift = _VECTOR(1.5 * 2**23 + 127)
    shifted = multiply_add(z, _VECTOR(1 / math.log(2)), shift)
    n = builder.fsub(shifted, shift)
    power = builder.bitcast(builder.shl(builder.bitcast(shifted, _INTS), _INTS(23)), _VECTOR)  # 2ⁿ
    r = multiply_add(
        n, _VECTOR(355 / 512 - math.log(2)), multiply_add(n, _VECTOR(-355 / 512), z)
    )  # z − n log 2, in two parts.
    series = _VECTOR(1 / math.factorial(7))
    for order in range(6, 0, -1):
        series = multiply_add(series, r, _VECTOR(1 / math.factorial(order)))
    return multiply_add(builder.fmul(series, r), power, builder.fsub(power, less))


@operation(_lanes, _lanes)
def log(builder: Any, x: Any) -> Any:
    """For positive, normal numbers. With x = 2ⁿ m and m near 1, log m = 2 atanh((m − 1) / (m + 1))."""
    bits = builder.bitcast(x, _INTS)
    n = builder.ashr(builder.sub(bits, _INTS(0x3F3504F3)), _INTS(23))  # The bits of √½.
    m = builder.bitcast(builder.sub(bits, builder.shl(n, _INTS(23))), _VECTOR)
    s = builder.fdiv(builder.fsub(m, _VECTOR(1.0)), builder.fadd(m, _VECTOR(1.0)))
    square = builder.fmul(s, s)
    series = _VECTOR(2 / 9)
    for order in (7, 5, 3, 1):
        series = _multiply_add(builder, series, square, _VECTOR(2 / order))
    return _multiply_add(builder, builder.sitofp(n, _VECTOR), _VECTOR(math.log(2)), builder.fmul(series, s))


@operation(types.void, _i64, _i64, _i64, _i64)
def transpose_8x8(builder: Any, out: Any, out_step: Any, source: Any, step: Any) -> None:
    """Transpose a block of 8 by 8, by swapping its off-diagonal squares of side 4, 2 and 1."""

    def places(address: Any, step: Any) -> list[Any]:
        return [_place(builder, address, builder.mul(step, _WORD(i)), ir.VectorType(_FLOAT, 8)) for i in range(8)]

    rows = [builder.load(place, align=4) for place in places(source, step)]
    for side in (4, 2, 1):
        orders = [[(j & ~side | i & side) + 8 * bool(j & side) for j in range(8)] for i in range(8)]
        rows = [_shuffled(builder, rows[i & ~side], rows[i | side], orders[i]) for i in range(8)]
    for row, place in zip(rows, places(out, out_step), strict=True):
        builder.store(row, place, align=4)


@operation(types.void, _i64, _i64)
def prefetch(builder: Any, address: Any, at: Any) -> None:
    """Start to bring these lanes into the second cache. Any address will do."""
    _call(builder, "prefetch.p0", ir.VoidType(), _place(builder, address, at), _INT(0), _INT(2), _INT(1))


@operation(types.void, _i64, _i64)
def prefetch_to_write(builder: Any, address: Any, at: Any) -> None:
    """Start to take these lanes from any other core, so that writing them need not wait."""
    _call(builder, "prefetch.p0", ir.VoidType(), _place(builder, address, at), _INT(1), _INT(3), _INT(1))


@operation(types.void)
def no_unroll(builder: Any) -> None:
    """Keeps the compiler from unrolling, vectorising or copying the loops around it, which is most of its time."""
    nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
    builder.call(nothing, [], attrs=("convergent", "nounwind"))


def _pointer(kind: Any, code: Any) -> Any:
    return operation(types.CPointer(kind), _i64)(lambda builder, address: builder.inttoptr(address, code.as_pointer()))


floats, doubles = _pointer(types.float32, _FLOAT), _pointer(types.float64, ir.DoubleType())
longs = _pointer(_i64, _WORD)
"""An address as something to index."""
given = operation(types.boolean, _i64)(lambda builder, address: builder.icmp_unsigned("!=", address, _WORD(0)))
popcount = operation(_i64, _i64)(lambda builder, bits: builder.ctpop(bits))
trailing_zeros = operation(_i64, _i64)(lambda builder, bits: builder.cttz(bits, ir.IntType(1)(1)))


@intrinsic  # type: ignore[untyped-decorator]
def offset(_: Any, pointer: Any, count: Any) -> Any:
    return pointer(pointer, _i64), lambda _, builder, __, args: builder.gep(args[0], [args[1]])


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def stack_buffer(_: Any, size: Any) -> Any:
    """The address of a constant number of bytes on the stack."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            block = builder.alloca(ir.ArrayType(ir.IntType(8), size.literal_value))
        block.align = 64
        return builder.ptrtoint(block, _WORD)

    return _i64(size), emit
