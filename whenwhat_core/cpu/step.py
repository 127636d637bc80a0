"""A training step as two programs, which a CPU compiles much sooner than one.

The update has a few kernels for each named weight, and does not depend on the batch's shape.
On its own it is compiled once, and by the emitters that reuse equal kernels.
"""

from collections.abc import Callable
from typing import TypeVar

from whenwhat_core.cpu.compiler import jit_for_cpu

State = TypeVar("State")
Batch = TypeVar("Batch")
Gradients = TypeVar("Gradients")
Result = TypeVar("Result")


def two_program_step(
    gradients: Callable[[State, Batch], Gradients], update: Callable[[State, Gradients], Result]
) -> Callable[[State, Batch], Result]:
    first, second = jit_for_cpu(gradients), jit_for_cpu(update, repetitive=True, donate_argnums=0)
    return lambda state, batch: second(state, first(state, batch))
