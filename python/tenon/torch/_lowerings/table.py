"""What a lowering is.

A rule takes a Site and then the op's arguments, with values for tensors and with defaults filled in. It is not given
keywords that only describe the result, such as `dtype`. torch has already checked the arguments, and the rule's results
are converted to the types that torch expects.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from .._builder import Builder, Value, widened
from .._layout import Layout

Rule = Callable[..., Value | Sequence[Value | None]]
R = TypeVar("R", bound=Rule)

_precision = torch._C._get_fp32_precision_getter


class NeedsValues(NotImplementedError):
    """What an op does depends on the elements of a tensor, so it cannot be part of a program."""


class Settings(NamedTuple):
    """The state of torch that changes what an op computes."""

    default_dtype: torch.dtype
    matmul_precision: str | None = None  # only a row that `contracts` is told these
    convolution_precision: str | None = None

    @staticmethod
    def key() -> tuple[torch.dtype, str, str]:
        """The present ones."""
        return torch.get_default_dtype(), _precision("cuda", "matmul"), _precision("cuda", "conv")


def precision_config(setting: str | None, dtype: torch.dtype) -> str:
    """At StableHLO's default precision, f32 may be rounded to tf32."""
    assert setting is not None, "the op's row must say that it contracts"
    level = "HIGHEST" if setting != "tf32" and dtype.itemsize >= 4 else "DEFAULT"
    return f"[#stablehlo<precision {level}>, #stablehlo<precision {level}>]"


class Site(NamedTuple):
    """One use of an op."""

    builder: Builder
    op: str
    operands: Sequence[Layout]  # of the tensors among its arguments
    results: Sequence[Layout]
    settings: Settings
    seed: Any  # for a random op

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.results[0].shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.results[0].dtype

    def operand(self, x: Any) -> Value:
        """A tensor or number, in the type in which the first result is computed."""
        return self.builder.cast(x, widened(self.dtype))

    def require(self, holds: Value, message: str) -> None:
        self.builder.require(holds, f"{self.op}: {message}")


class Lowering(NamedTuple):
    rule: Rule
    takes_any_numbers: bool  # each int or float argument may be Varying, so that new ones compile nothing
    is_random: bool
    contracts: bool  # it has a matmul or a convolution, whose precision is a setting
    meta: Callable[..., Any] | None  # in place of the op's meta kernel


LOWERINGS: dict[str, Lowering] = {}


def lowers(
    names: str,
    *,
    any_numbers: bool = False,
    random: bool = False,
    contracts: bool = False,
    meta: Callable[..., Any] | None = None,
) -> Callable[[R], R]:
    """Adds a row for each of the ops, which are separated by spaces."""

    def add(rule: R) -> R:
        LOWERINGS.update(dict.fromkeys(names.split(), Lowering(rule, any_numbers, random, contracts, meta)))
        return rule

    return add


def expand(sizes: Sequence[int], count: int) -> list[int]:
    """ATen lets one number stand for that of every dimension."""
    return list(sizes) * count if len(sizes) == 1 else list(sizes)
