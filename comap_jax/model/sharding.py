"""How weights and activations lie on a mesh with data, FSDP and tensor axes.

Rows are split over `data` and `fsdp`, and heads, MLP features and the vocabulary over `tensor`.
The other side of each matrix is split over `fsdp`. A mesh for playing has no `data` axis, and does
not split rows. An expert's features are split over `tensor` and `fsdp` together.
Compiled steps find their mesh through `jax.set_mesh`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

DATA, FSDP, TENSOR = "data", "fsdp", "tensor"
ROWS = DATA, FSDP
AnyMesh = Mesh | AbstractMesh
Axes = Sequence[str | tuple[str, ...] | None]
"""For each axis of an array, the axes of the mesh that split it."""
Tree = TypeVar("Tree")
_TO_WIDTH = "o", "down"


def spec(mesh: AnyMesh, axes: Axes) -> PartitionSpec:
    """Leaves out the axes that the mesh lacks."""

    def present(axis: str | tuple[str, ...] | None) -> tuple[str, ...] | None:
        if axis == ROWS and DATA not in mesh.shape:
            return None
        names = (axis,) if isinstance(axis, str) else axis or ()
        return tuple(name for name in names if mesh.shape.get(name, 1) > 1) or None

    return PartitionSpec(*map(present, axes))


def ways(mesh: AnyMesh, *names: str) -> int:
    """Into how many parts these axes split an array."""
    return math.prod(mesh.shape.get(name, 1) for name in names)


def output_axis(projection: str) -> str | None:
    """The axis that splits a projection's outputs."""
    return None if projection in _TO_WIDTH else TENSOR


def expert_axes(mesh: AnyMesh, features: int) -> tuple[str, ...]:
    """The axes that split each expert's features, as far as they divide them."""
    return next(a for a in [(TENSOR, FSDP), (TENSOR,), ()] if features % ways(mesh, *a) == 0)


def expert_axes_at_work(features: int) -> tuple[str, ...]:
    """Where `fsdp` splits rows, a layer's experts are gathered along it before they are used."""
    mesh = jax.sharding.get_abstract_mesh()
    return expert_axes(mesh, features)[: 1 if DATA in mesh.shape else 2]


def of_weight(mesh: AnyMesh, path: Sequence[str], shape: Sequence[int]) -> NamedSharding:
    """The end of its path decides, so an optimiser's moments lie as their weights do.

    Vectors are replicated, and so is a side that the mesh does not divide.
    """
    *_, module, name = "", "", *path
    if name in ("gate_kernel", "up_kernel", "down_kernel") and len(shape) > 2:
        side = len(shape) - (2 if name == "down_kernel" else 1)
        return NamedSharding(mesh, spec(mesh, [*[None] * side, expert_axes(mesh, shape[side])]))
    inputs, outputs = (TENSOR, FSDP) if module in _TO_WIDTH else (FSDP, TENSOR)
    axes = {
        "kernel": (inputs, outputs),
        "a": (inputs, None),
        "b": (None, outputs),
        "embedding": (TENSOR, FSDP),
        "unembedding": (TENSOR, FSDP),
    }.get(name, ())
    sides = zip(shape[::-1], axes[::-1], strict=False)
    dividing = [axis if axis and size % ways(mesh, axis) == 0 else None for size, axis in sides]
    layers = [None] * (len(shape) - len(dividing))
    return NamedSharding(mesh, spec(mesh, [*layers, *dividing[::-1]]))


def of_weights(mesh: AnyMesh, tree: Any) -> Any:
    def each(path: Sequence[Any], x: jax.Array) -> NamedSharding:
        return of_weight(mesh, [getattr(entry, "key", "") for entry in path], x.shape)

    return jax.tree.map_with_path(each, tree)


def place(mesh: Mesh, tree: Tree) -> Tree:
    return jax.device_put(tree, of_weights(mesh, tree))


def abstract(mesh: AnyMesh, tree: Tree) -> Tree:
    """The shapes and shardings that `place` would give."""
    return jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        tree,
        of_weights(mesh, tree),
    )


def constrain(x: jax.Array, *axes: str | tuple[str, ...] | None) -> jax.Array:
    mesh = jax.sharding.get_abstract_mesh()
    return jax.lax.with_sharding_constraint(x, spec(mesh, axes)) if mesh.size > 1 else x


def constrain_weights(tree: Tree) -> Tree:
    mesh = jax.sharding.get_abstract_mesh()
    return jax.lax.with_sharding_constraint(tree, of_weights(mesh, tree)) if mesh.size > 1 else tree


def per_device(
    function: Callable[..., Any], inputs: Sequence[Axes], outputs: Axes
) -> Callable[..., Any]:
    """Runs `function` on each device's own part of its inputs, with no communication."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.size <= 1:
        return function
    in_specs = tuple(spec(mesh, axes) for axes in inputs)
    return jax.shard_map(
        function, in_specs=in_specs, out_specs=spec(mesh, outputs), check_vma=False
    )
