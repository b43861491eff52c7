"""Assemble a kernel's statements. Only integers and generated names go into one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal, TypeVar

from dagmm.engine.jit.code.arithmetic import SCALED, Arithmetic
from dagmm.engine.jit.code.listing import listing
from dagmm.engine.jit.code.tree import Buffer, Index, Integer, Lanes, Number, Size, Statement

_STACK_FLOATS = 2**12  # 32 kB, which any thread's stack can spare
Value = TypeVar("Value", Integer, Number)


@dataclass(frozen=True, eq=False)
class Function:
    """A finished kernel, which returns 0 or a failure's code.

    It takes named integers and buffers. A buffer that it writes to overlaps no other.
    """

    arguments: tuple[Buffer | str, ...]
    body: list[Statement]
    spaces: Mapping[str, int]
    """How many floats each of its working arguments needs."""
    callees: Mapping[str, Function]
    """The kernels that it calls, by the argument that takes each one's address."""

    @cached_property
    def ordered(self) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
        """Picks the arguments, in order, from a mapping by name."""
        return itemgetter(
            *(each if isinstance(each, str) else each.name for each in self.arguments)
        )

    @cached_property
    def text(self) -> str:
        """A listing for people to read, which also tells kernels apart in the cache."""
        return listing(self.arguments, self.body)


class Builder:
    """A function under construction. An argument is declared by asking for it."""

    def __init__(self) -> None:
        self._arguments: dict[str, Buffer | str] = {}
        self._statements: list[Statement] = []
        self._spaces: dict[str, int] = {}
        self._callees: dict[str, Function] = {}
        self._used: Counter[str] = Counter()

    def finish(self) -> Function:
        return Function(
            tuple(self._arguments.values()), self._statements, self._spaces, self._callees
        )

    def integer(self, name: str) -> Integer:
        assert name not in self._used
        self._arguments[name] = name
        return Integer("name", (name,))

    def integers(self, name: str, bits: Literal[32, 64] = 64) -> Buffer:
        buffer = self._arguments[name] = Buffer(name, None, bits)
        return buffer

    def numbers(self, name: str, arithmetic: Arithmetic = SCALED) -> Buffer:
        buffer = self._arguments[name] = Buffer(name, arithmetic)
        return buffer

    def space(self, name: str, size: int, arithmetic: Arithmetic = SCALED) -> Buffer:
        """Return working space: on the stack if it is small, or else an argument in `spaces`."""
        if size * len(arithmetic.zero) <= _STACK_FLOATS:
            return Buffer(name, arithmetic, size=size)
        self._spaces[name] = size * len(arithmetic.zero)
        return self.numbers(name, arithmetic)

    def let(self, prefix: str, value: Value) -> Value:
        """Work out a value here, once, and return its name."""
        return self._named("let", prefix, value)

    def variable(self, prefix: str, value: Value) -> Value:
        """Do as `let` does, for a value that `set` may change."""
        return self._named("variable", prefix, value)

    def counter(self, prefix: str, start: Size = 0) -> Integer:
        """Return an integer variable."""
        return self.variable(prefix, Integer("+", (start, 0)) if isinstance(start, int) else start)

    def set(self, variable: Integer | Number, value: Size | Number) -> None:
        self._add("set", variable, value)

    def store(self, buffer: Buffer, index: Index, value: Size | Number) -> None:
        """Write where `Buffer.load` reads. Of lanes with one index, the first has the last word."""
        assert buffer.arithmetic is getattr(value, "arithmetic", None)
        if isinstance(index, Lanes):
            self._add("scatter", buffer, value, False, *index.each)
        else:
            self._add("store", buffer, index, value)

    def add_to(self, buffer: Buffer, index: Index, value: Number) -> None:
        """Add to some ordinary floats. Lanes with one index all add to it."""
        if isinstance(index, Lanes):
            self._add("scatter", buffer, value, True, *index.each)
        else:
            self.store(buffer, index, buffer.load(index, value.width) + value)

    def call(
        self, name: str, callee: Function, given: Mapping[str, Size], prefixes: Mapping[str, str]
    ) -> None:
        """Call a kernel that is compiled apart, and fail if it does.

        It takes the `given` integers, and otherwise this kernel's arguments of the same names, but
        with the first word of a name changed by `prefixes`.
        """
        values: list[Buffer | Size] = []
        for each in callee.arguments:
            if isinstance(each, str):
                values.append(given[each] if each in given else self.integer(each))
            else:
                word, *rest = each.name.partition("_")
                own = each._replace(name="".join([prefixes.get(word, word), *rest]))
                self._arguments[own.name] = own
                values.append(own)
        self._callees[name] = callee
        self._add("call", self.integer(name), *values)

    def fail_if(self, condition: Integer, code: int) -> None:
        with self.when(condition, rarely=True):
            self._add("return", code)

    @contextmanager
    def loop(
        self, prefix: str, start: Size, stop: Size, step: int = 1, rolled: bool = False
    ) -> Iterator[Integer]:
        """Loop as over Python's `range`, and yield the counter. LLVM unrolls any not `rolled`."""
        counter = Integer("name", (self._fresh(prefix),))
        with self._inside(
            self._add("rolled" if rolled else "for", counter, start, stop, step).body
        ):
            yield counter

    @contextmanager
    def as_long_as(self, condition: Integer) -> Iterator[None]:
        with self._inside(self._add("while", condition).body):
            yield

    @contextmanager
    def when(self, condition: Integer | Literal[True], rarely: bool = False) -> Iterator[None]:
        """Add a branch. One that is `rarely` taken has the last claim on the registers."""
        body = self._statements if condition is True else self._add("if", condition, rarely).body
        with self._inside(body):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Follow a `when`."""
        with self._inside(self._statements[-1].otherwise):
            yield

    @contextmanager
    def _inside(self, body: list[Statement]) -> Iterator[None]:
        outer, self._statements = self._statements, body
        yield
        self._statements = outer

    def _named(self, operation: str, prefix: str, value: Value) -> Value:
        name = replace(value, operation="name", operands=(self._fresh(prefix),))
        self._add(operation, name, value)
        return name

    def _fresh(self, prefix: str) -> str:
        assert self._arguments.get(prefix) != prefix
        self._used[prefix] += 1
        return prefix if self._used[prefix] == 1 else f"{prefix}_{self._used[prefix]}"

    def _add(self, operation: str, *operands: Any) -> Statement:
        self._statements.append(Statement(operation, operands, [], []))
        return self._statements[-1]
