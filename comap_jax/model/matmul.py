"""Matrix products: exact in float32 on every device, and in the forms that a CPU is fast at."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, DTypeLike, Float

_FEW_TOKENS = 64
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
"""Where a CPU has such vectors, they halve the time of attention's exponentials."""


def platform() -> str:
    """What the step that is being traced is for. A plan traces for chips that are not here."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device.platform if device else jax.default_backend()


def on_cpu() -> bool:
    return platform() == "cpu"


def dot(subscripts: str, a: Array, b: Array, out: DTypeLike | None = None) -> Array:
    """An einsum in which float32 means float32: GPUs and TPUs round their inputs by default."""
    # A CPU is exact anyway, and asking for it there rules out XLA's faster kernels.
    precision = "highest" if a.dtype == jnp.float32 and not on_cpu() else None
    return jnp.einsum(subscripts, a, b, precision=precision, preferred_element_type=out)


def dot_rows(
    x: Float[Array, "*n inputs"], rows: Float[Array, "outputs inputs"], out: DTypeLike | None = None
) -> Float[Array, "*n outputs"]:
    """`x @ rows.T`.

    XLA's CPU kernels repack their right operand at every call, which for a few tokens takes longer
    than the product. So the weights go on the left, and a barrier keeps them there.
    """
    flat = x.reshape(-1, x.shape[-1])
    if not on_cpu() or len(flat) > _FEW_TOKENS:
        return dot("...i,oi->...o", x, rows, out)
    y = jax.lax.optimization_barrier(dot("oi,ti->ot", rows, flat, out))
    return y.T.reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def widening_dot_rows(
    x: Float[Array, "*n inputs"], rows: Float[Array, "outputs inputs"]
) -> Float[Array, "*n outputs"]:
    """`dot_rows` from bfloat16 to float32. Its gradient's products are in bfloat16 too."""
    return dot_rows(x, rows, jnp.float32)


def _narrow_gradients(inputs: tuple[Array, Array], d_y: Array) -> tuple[Array, Array]:
    (x, rows), d_y = inputs, d_y.astype(inputs[0].dtype)
    return dot("...o,oi->...i", d_y, rows), dot("...o,...i->oi", d_y, x)


widening_dot_rows.defvjp(lambda x, rows: (widening_dot_rows(x, rows), (x, rows)), _narrow_gradients)


def dot_kernel(
    x: Float[Array, "*n inputs"], matrix: Float[Array, "inputs outputs"]
) -> Float[Array, "*n outputs"]:
    """`x @ matrix`, for a matrix that may be trained."""
    if not on_cpu():
        return dot("...i,io->...o", x, matrix)
    return _dot_kernel(x.reshape(-1, x.shape[-1]), matrix).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _dot_kernel(x: Array, matrix: Array) -> Array:
    return x @ matrix


def _kernel_gradients(inputs: tuple[Array, Array], d_y: Array) -> tuple[Array, Array]:
    """The matrix's gradient needs one operand transposed, and the narrower one costs less.

    Left alone, XLA folds the transposition into a kernel that is less than half as fast.
    """
    x, matrix = inputs
    barrier, narrows = jax.lax.optimization_barrier, x.shape[1] > d_y.shape[1]
    d_matrix = barrier(barrier(d_y.T) @ x).T if narrows else barrier(barrier(x.T) @ d_y)
    return d_y @ matrix.T, d_matrix


_dot_kernel.defvjp(lambda x, matrix: (x @ matrix, (x, matrix)), _kernel_gradients)
