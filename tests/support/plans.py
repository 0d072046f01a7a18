"""What tests ask of a plan."""

from dataclasses import dataclass


@dataclass
class Plan:
    kernels: int
    temporary_bytes: int
    copies: int
    results: list  # where each lies, such as arg0 or result1
