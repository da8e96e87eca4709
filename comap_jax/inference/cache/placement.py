"""Where the tokens of one call belong in the cache."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

Vectors = Float[Array, "tokens heads head_width"]


class Placement(NamedTuple):
    """Each row is a run of one slot's text, and the rows of a slot follow on from each other.

    The model reads the rows end to end, or, if they are `packed`, without their padding.
    """

    slots: Int[Array, " rows"]
    positions: Int[Array, "rows lanes"]
    """Negative for padding."""
    packed: Int[Array, " tokens"] | None = None
    """The place of each token that is read among the rows' lanes. Past them for padding."""

    def pack(self, size: int) -> "Placement":
        real = self.positions.ravel() >= 0
        return self._replace(packed=jnp.flatnonzero(real, size=size, fill_value=real.size))

    def per_token(self) -> tuple[Int[Array, " tokens"], Int[Array, " tokens"]]:
        """The slot and the position of each token that is read."""
        slots = jnp.broadcast_to(self.slots[:, None], self.positions.shape)
        return self.from_rows(slots), self.from_rows(self.positions, padding=-1)

    def from_rows(
        self, x: Shaped[Array, "rows lanes *rest"], padding: int = 0
    ) -> Shaped[Array, "tokens *rest"]:
        x = x.reshape(-1, *x.shape[2:])
        return x if self.packed is None else x.at[self.packed].get(mode="fill", fill_value=padding)

    def to_rows(self, x: Shaped[Array, "tokens *rest"]) -> Shaped[Array, "rows lanes *rest"]:
        if self.packed is not None:
            x = x[jnp.cumsum(self.positions >= 0) - 1]
        return x.reshape(*self.positions.shape, *x.shape[1:])
