"""Serves generation requests in batches of a few fixed shapes, reusing what each slot holds."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from comap_jax.data.tokens import shared_length
from comap_jax.inference import cache, decoding
from comap_jax.inference.cache import contiguous
from comap_jax.inference.requests import Costs, Generate, Reply
from comap_jax.model.roles import for_decoding
from comap_jax.model.sharding import TENSOR
from comap_jax.model.transformer import Transformer
from comap_jax.types import Params

_WORTH_COPYING = 64  # Tokens that another slot holds.


@dataclasses.dataclass(frozen=True)
class Capacity:
    """An engine's shapes: a cache of `slots` by `length`, and calls of `rows` (by `chunk`)."""

    slots: int
    length: int
    rows: int
    chunk: int
    guesses: int = 0
    """Tokens that each pass of decoding takes from the text so far, and checks."""
    attention: str = "auto"

    def bucket(self, needed: int) -> int:
        """Batches come in two sizes, so that the last few episodes do not pay for a full one."""
        small = -(-self.rows // 4)
        return small if needed <= small else self.rows

    @property
    def lanes(self) -> int:
        """Tokens in a row of prefill's attention. Prompts would leave a wider one half empty."""
        return 32 if self.chunk % 32 == 0 else self.chunk

    def prefill_shape(self, lengths: Sequence[int]) -> tuple[int, int]:
        """The next call's rows and tokens. A few small calls waste less than a half-empty one."""
        rows = self.rows * self.chunk // self.lanes
        if 4 * sum(lengths[:rows]) > 3 * rows * self.lanes:
            return rows, rows * self.lanes
        return -(-rows // 2), -(-rows // 4) * self.lanes


class _Chunk(NamedTuple):
    """Tokens of a prompt that are yet to be written into their slot."""

    slot: int
    start: int
    tokens: list[int]


@dataclasses.dataclass
class _Job:
    slot: int
    request: Generate
    seed: int
    text: list[int]
    admitted: bool = False
    log_probs: list[float] = dataclasses.field(default_factory=list)
    head: float = 0.0
    probed: Sequence[float] = ()
    alternatives: list[list[tuple[int, float]]] = dataclasses.field(default_factory=list)


class Engine:
    """Each role has its own cache. A slot serves one request at a time.

    Weights lie on `mesh`, or else on the host's first device.
    """

    def __init__(
        self,
        model: Transformer,
        roles: Mapping[str, Params],
        capacity: Capacity,
        stop_ids: Sequence[int],
        costs: Costs | None = None,
        mesh: Mesh | None = None,
    ) -> None:
        self._mesh = mesh or Mesh(np.array(jax.local_devices()[:1]), TENSOR)
        self.capacity, self.costs = capacity, costs or Costs()
        self._model, self._roles = model, dict(roles)
        platform = self._mesh.devices.flat[0].platform
        self._prefill_step, self._decode_step = decoding.steps(platform)
        self._layout = cache.layout(model, platform, capacity.attention)
        if self._layout is contiguous.Contiguous:
            contiguous.check(model.arch)
        self._stop_ids = frozenset(stop_ids)
        self._stop_array = np.array(stop_ids, np.int32)
        self._caches: dict[str, cache.Cache] = {}
        self._cached: dict[str, list[list[int]]] = {r: [[]] * capacity.slots for r in roles}
        self._unwritten: dict[str, list[_Chunk]] = {role: [] for role in roles}
        self._queues: dict[str, list[_Job]] = {role: [] for role in roles}

    @property
    def busy(self) -> bool:
        return any(self._queues.values())

    @property
    def has_full_batch(self) -> bool:
        return any(len(queue) >= self.capacity.rows for queue in self._queues.values())

    def submit(self, slot: int, request: Generate, seed: int) -> None:
        """Queues a request. Its samples depend on `seed` alone, never on the slot or the batch."""
        size, room = len(request.prompt), self.capacity.length - request.max_tokens
        if not 0 < size <= room or request.max_tokens < 1:
            raise ValueError(
                f"Cannot generate {request.max_tokens} tokens after a prompt of {size}, "
                f"in a context of {self.capacity.length}."
            )
        self._queues[request.role].append(_Job(slot, request, seed, list(request.prompt)))

    def advance(self) -> list[tuple[int, Reply]]:
        """Runs one batch of the role with the longest queue. Returns the replies, by slot."""
        role = max(self._queues, key=lambda name: len(self._queues[name]))
        queue, rows = self._queues[role], self.capacity.rows
        jobs = queue[:rows]
        with jax.set_mesh(self._mesh):
            if role not in self._caches:
                self._open(role)
            for job in queue:
                self._admit(role, job)
            self._prefill(role, {job.slot for job in jobs})
            running = self._decode(role, jobs)
        queue[:rows] = [job for job, runs in zip(jobs, running, strict=True) if runs]
        return [(j.slot, self._reply(j)) for j, runs in zip(jobs, running, strict=True) if not runs]

    def _open(self, role: str) -> None:
        model, capacity = self._model, self.capacity
        if self._mesh.size == 1 and not model.scan:
            self._roles[role] = for_decoding(self._roles[role], model.lora_scale)
        self._caches[role] = cache.empty(
            model, self._layout, capacity.slots, capacity.length, self._mesh
        )

    def _settled(self, role: str) -> cache.Cache:
        """The role's cache. Several CPU devices deadlock if too many calls are queued for them."""
        if self._mesh.size > 1 and self._mesh.devices.flat[0].platform == "cpu":
            jax.block_until_ready(self._caches[role])
        return self._caches[role]

    def _admit(self, role: str, job: _Job) -> None:
        """Lists what its slot lacks of its text, but for the last token, which decoding reads.

        What another slot already holds, such as the opening of the same task, is copied from it.
        """
        if job.admitted:
            return
        width, cached, text = self.capacity.lanes, self._cached[role], job.text[:-1]
        known = shared_length(cached[job.slot], text)
        if len(text) - known >= _WORTH_COPYING:
            shared = [shared_length(other, text) for other in cached]
            if max(shared) - known >= _WORTH_COPYING:
                known = max(shared)
                source = shared.index(known)
                if any(c.slot == source and c.start < known for c in self._unwritten[role]):
                    self._prefill(role, {source})
                where = np.array([source, job.slot, known], np.int32)
                self._caches[role] = cache.copy_prefix(self._settled(role), *where)
        starts = range(known, len(text), width)
        self._unwritten[role] += [_Chunk(job.slot, i, text[i : i + width]) for i in starts]
        job.admitted, cached[job.slot] = True, text
        self.costs.prompt_tokens += len(job.text) - known

    def _prefill(self, role: str, needed: set[int]) -> None:
        """Writes the chunks of some slots. Those of jobs that wait fill up the last call."""
        chunks, capacity = self._unwritten[role], self.capacity
        while any(chunk.slot in needed for chunk in chunks):
            rows, size = capacity.prefill_shape([len(chunk.tokens) for chunk in chunks])
            tokens, room = np.full((rows, capacity.lanes), -1, np.int32), size
            slots, starts = np.zeros((2, rows), np.int32)
            for r, (slot, start, chunk) in enumerate(chunks[:rows]):
                taken = chunk[:room]
                slots[r], starts[r], tokens[r, : len(taken)] = slot, start, taken
                chunks[r], room = _Chunk(slot, start + len(taken), chunk[room:]), room - len(taken)
            chunks[:rows] = [chunk for chunk in chunks[:rows] if chunk.tokens]
            self._caches[role] = self._prefill_step(
                self._model, self._roles[role], self._settled(role), tokens, slots, starts, size
            )

    def _decode(self, role: str, jobs: list[_Job]) -> list[bool]:
        """Extends the jobs until half are done, and no more run than wait. Returns which run on."""
        waiting = sum(map(len, self._queues.values())) - len(jobs)
        self._caches[role], burst = self._decode_step(
            self._model,
            self._roles[role],
            self._caches[role],
            cursors(jobs, self.capacity.bucket(len(jobs)), self.capacity),
            self._stop_array,
            np.int32(min(len(jobs) // 2, waiting)),
            self.capacity.guesses,
            max(job.request.alternatives for job in jobs),
        )
        *arrays, top_tokens, top_log_probs = jax.device_get(burst)
        tokens, log_probs, counts, running, heads, probed = (x.tolist() for x in arrays)
        for r, job in enumerate(jobs):
            if not job.log_probs:
                job.head, job.probed = heads[r], probed[r][: len(job.request.probe)]
            if wanted := job.request.alternatives:
                tops = (x[r, : counts[r], :wanted].tolist() for x in (top_tokens, top_log_probs))
                job.alternatives += (
                    list(zip(*pair, strict=True)) for pair in zip(*tops, strict=True)
                )
            job.text += tokens[r][: counts[r]]
            job.log_probs += log_probs[r][: counts[r]]
            self._cached[role][job.slot] = job.text[:-1]
        self.costs.generated_tokens += sum(counts)
        return running[: len(jobs)]

    def _reply(self, job: _Job) -> Reply:
        tokens = job.text[len(job.request.prompt) :]
        stop = tokens.pop() if tokens and tokens[-1] in self._stop_ids else None
        last = None if stop is None else job.log_probs[-1]
        log_probs = tuple(job.log_probs[: len(tokens)])
        return Reply(tuple(tokens), log_probs, stop, job.head, last, job.alternatives, job.probed)


def cursors(jobs: Sequence[_Job], rows: int, capacity: Capacity) -> decoding.Cursors:
    """Pads a batch of jobs to `rows`."""
    ints, floats = np.zeros((4, rows), np.int32), np.zeros((3, rows), np.float32)
    seeds, forced = np.zeros(rows, np.uint32), np.full((rows, decoding.BURST), -1, np.int32)
    texts = np.zeros((rows, capacity.length), np.int32) if capacity.guesses else None
    sharpness = np.ones(rows, np.float32)
    probes = max((len(job.request.probe) for job in jobs), default=0)
    probe = np.zeros((rows, probes), np.int32) if probes else None
    for r, job in enumerate(jobs):
        request, done = job.request, len(job.log_probs)
        ints[:, r] = job.slot, job.text[-1], len(job.text) - 1, request.max_tokens - done
        floats[:, r] = request.temperature, request.top_p, -1 if done else request.min_head
        seeds[r], sharpness[r] = job.seed, 1 / request.temperature if request.tempered else 1
        if ahead := request.forced[done : done + decoding.BURST]:
            forced[r, : len(ahead)] = ahead
        if probe is not None:
            probe[r, : len(request.probe)] = request.probe
        if texts is not None:
            texts[r, : len(job.text)] = job.text
    return decoding.Cursors(*ints, seeds, *floats, forced, texts, sharpness, probe)  # type: ignore[call-arg]
