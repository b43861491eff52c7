"""SIMD vectors, so that a kernel's speed does not hang on the auto-vectoriser."""

from __future__ import annotations

from functools import cache
from typing import Any

from llvmlite import ir

DOUBLE, WORD = ir.DoubleType(), ir.IntType(64)
_FRACTION_BITS = 52
_BIAS = 1023


def chunks(width: int) -> list[tuple[int, int]]:
    """Cut a width into (start, length) runs of 8, 4, 2 and 1, which map onto whole registers."""
    lengths = [8] * (width // 8) + [n for n in (4, 2, 1) if width & n]
    return [(sum(lengths[:i]), length) for i, length in enumerate(lengths)]


@cache  # llvmlite is slow to make and print constants, and kernels use the same few
def _repeated(kind: Any, length: int, number: float) -> Any:
    return ir.VectorType(kind, length)([number] * length)


@cache
def _mask(lanes: tuple[int, ...]) -> Any:
    return ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))


class Vector:
    """Some float64 lanes in a function being compiled. Each operator appends instructions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value
        self.length = value.type.count

    @classmethod
    def filled(cls, builder: Any, length: int, number: float) -> Vector:
        return cls(builder, _repeated(DOUBLE, length, number))

    @classmethod
    def load(cls, builder: Any, address: Any, length: int, stride: int) -> Vector:
        if stride == 0 and length > 1:
            return cls.load(builder, address, 1, 1).pick([0] * length)
        kind = ir.VectorType(DOUBLE, length)
        if stride == 1 or length == 1:
            return cls(builder, builder.load(builder.bitcast(address, kind.as_pointer()), align=8))
        value = kind(None)
        for lane in range(length):
            scalar = builder.load(builder.gep(address, [WORD(lane * stride)]))
            value = builder.insert_element(value, scalar, WORD(lane))
        return cls(builder, value)

    def store(self, address: Any) -> None:
        target = self.builder.bitcast(address, self.value.type.as_pointer())
        self.builder.store(self.value, target, align=8)

    @classmethod
    def gather(cls, builder: Any, addresses: list[Any], count: int) -> list[Vector]:
        """Return a vector of the floats at these addresses, and for a `count` of 2 of the next."""
        parts = [cls.load(builder, address, count, 1) for address in addresses]
        if count == 1:
            return [_joined(parts)]
        return _interleaved(_joined(parts[::2]), _joined(parts[1::2]))

    @staticmethod
    def apart(vectors: list[Vector]) -> list[Vector]:
        """Return what `gather` would have loaded from each address, to make these."""
        lanes = range(vectors[0].length)
        if len(vectors) == 1:
            return [vectors[0].pick([lane]) for lane in lanes]
        halves = _interleaved(*vectors)
        return [halves[lane % 2].pick([lane & -2, lane | 1]) for lane in lanes]

    def where(self, lanes: Any, otherwise: Vector) -> Vector:
        """Return this in the lanes whose bits of an integer are set."""
        bits = self.builder.trunc(lanes, ir.IntType(self.length))
        chosen = self.builder.bitcast(bits, ir.VectorType(ir.IntType(1), self.length))
        return self._new(self.builder.select(chosen, self.value, otherwise.value))

    def first(self) -> Any:
        return self.builder.extract_element(self.value, WORD(0))

    def pick(self, lanes: Any, then: Vector | None = None) -> Vector:
        """Return some lanes of this vector, whose count runs on into another."""
        mask = _mask(tuple(lanes))
        return self._new(self.builder.shuffle_vector(self.value, (then or self).value, mask))

    def constant(self, number: float) -> Vector:
        return self.filled(self.builder, self.length, number)

    def __add__(self, other: Vector | float) -> Vector:
        return self._new(self.builder.fadd(self.value, self._raw(other), flags=["contract"]))

    def __sub__(self, other: Vector | float) -> Vector:
        return self._new(self.builder.fsub(self.value, self._raw(other), flags=["contract"]))

    def __mul__(self, other: Vector | float) -> Vector:
        return self._new(self.builder.fmul(self.value, self._raw(other), flags=["contract"]))

    def reciprocal(self) -> Vector:
        return self._new(self.builder.fdiv(self._raw(1.0), self.value))

    def max(self, other: Vector | float) -> Vector:
        """Return the larger in each lane; `other` where this is NaN."""
        return self._select(">", other, other)

    def min(self, other: Vector | float) -> Vector:
        return self._select("<", other, other)

    def where_above(self, bound: float, otherwise: float) -> Vector:
        return self._select(">", bound, otherwise)

    def if_positive(self, chosen: Vector, otherwise: Vector) -> Vector:
        holds = self.builder.fcmp_ordered(">", self.value, self._raw(0.0))
        return self._new(self.builder.select(holds, chosen.value, otherwise.value))

    def call(self, name: str) -> Vector:
        kind = ir.FunctionType(self.value.type, [self.value.type])
        full_name = f"llvm.{name}.v{self.length}f64"
        module = self.builder.module
        function = module.globals.get(full_name) or ir.Function(module, kind, full_name)
        return self._new(self.builder.call(function, [self.value]))

    def power_of_two(self) -> Vector:
        """Return 2**self for whole numbers up to 1023; zero below -1022, and for NaN."""
        # Adding 2**52 leaves the biased exponent in the low bits, from where it is shifted up.
        biased = self.max(-_BIAS) + (2.0**_FRACTION_BITS + _BIAS)
        return self._from_bits(self.builder.shl(biased._bits(), self._words(_FRACTION_BITS)))

    def split(self) -> tuple[Vector, Vector]:
        """Return m in [1, 2) and e with self = m * 2**e, for positive lanes."""
        builder, bits = self.builder, self._bits()
        fraction = builder.and_(bits, self._words(2**_FRACTION_BITS - 1))
        mantissa = builder.or_(fraction, self.constant(1.0)._bits())
        biased = builder.lshr(bits, self._words(_FRACTION_BITS))
        exponent = builder.or_(biased, self.constant(2.0**_FRACTION_BITS)._bits())
        return self._from_bits(mantissa), self._from_bits(exponent) - (2.0**_FRACTION_BITS + _BIAS)

    def _new(self, value: Any) -> Vector:
        return Vector(self.builder, value)

    def _raw(self, other: Vector | float) -> Any:
        return (other if isinstance(other, Vector) else self.constant(float(other))).value

    def _select(self, comparison: str, bound: Vector | float, otherwise: Vector | float) -> Vector:
        holds = self.builder.fcmp_ordered(comparison, self.value, self._raw(bound))
        return self._new(self.builder.select(holds, self.value, self._raw(otherwise)))

    def _words(self, number: int) -> Any:
        return _repeated(WORD, self.length, number)

    def _bits(self) -> Any:
        return self.builder.bitcast(self.value, ir.VectorType(WORD, self.length))

    def _from_bits(self, bits: Any) -> Vector:
        return self._new(self.builder.bitcast(bits, self.value.type))


def _joined(parts: list[Vector]) -> Vector:
    if len(parts) == 1:
        return parts[0]
    left, right = _joined(parts[: len(parts) // 2]), _joined(parts[len(parts) // 2 :])
    return left.pick(range(2 * left.length), right)


def _interleaved(a: Vector, b: Vector) -> list[Vector]:
    """Transpose each pair of lanes of two vectors, which takes one quick instruction a vector."""
    pairs = [place + side for place in range(0, a.length, 2) for side in (0, a.length)]
    return [a.pick([place + odd for place in pairs], b) for odd in (0, 1)]
