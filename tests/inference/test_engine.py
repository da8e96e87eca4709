import dataclasses

import numpy as np
import pytest
import scipy.special

from comap_jax.inference import decoding, scheduler
from comap_jax.inference.engine import Capacity, Engine
from comap_jax.inference.replicas import Replicas
from comap_jax.inference.requests import Costs, Generate
from tests import tiny

CAPACITY = Capacity(slots=6, length=tiny.PLAIN_LENGTH, rows=4, chunk=8)
GUESSING = dataclasses.replace(CAPACITY, guesses=3)
ROLES = {"a": tiny.variables(1), "b": tiny.variables(2)}


def ask(*requests):
    replies = []
    for request in requests:
        replies.append((yield request))
    return replies


def serve(scripts, seeds=None, stop_ids=(-1,), capacity=CAPACITY, roles=ROLES):
    """Runs lists of requests side by side. Returns their replies, and the engine."""
    engine = Engine(tiny.MODEL, roles, capacity, stop_ids)
    seeds = seeds or [0] * len(scripts)
    jobs = [scheduler.Job(ask(*script), s) for script, s in zip(scripts, seeds, strict=True)]
    return [replies for _, replies in sorted(scheduler.run(engine, jobs))], engine


def episode(rng):
    """A growing trunk, with a branch for each of two roles at each step."""
    trunk, script = tiny.tokens(rng, rng.integers(1, 70)), []
    for _ in range(3):
        for role in "aba":
            branch = tiny.tokens(rng, rng.integers(0, 10))
            script.append(Generate(role, trunk + branch, int(rng.integers(1, 6))))
        trunk += tiny.tokens(rng, rng.integers(1, 20))
    return script


@pytest.mark.parametrize("capacity", [CAPACITY, GUESSING])
def test_cached_acting_equals_reading_everything_again(capacity):
    rng = np.random.default_rng(0)
    scripts = [episode(rng) for _ in range(9)]
    for script, replies in zip(scripts, serve(scripts, capacity=capacity)[0], strict=True):
        for request, reply in zip(script, replies, strict=True):
            variables, last = ROLES[request.role], len(request.prompt) - 1
            assert reply.tokens == tiny.greedy(variables, request.prompt, request.max_tokens)
            logits, head = tiny.read(variables, request.prompt + reply.tokens)
            log_probs = scipy.special.log_softmax(logits[last:-1], -1)
            np.testing.assert_allclose(reply.log_probs, log_probs.max(-1), atol=1e-4)
            assert reply.head == pytest.approx(scipy.special.expit(head[last]), abs=1e-5)


def test_replicas_give_the_replies_of_one_engine_and_add_up_its_costs():
    rng = np.random.default_rng(0)
    scripts = [[r._replace(temperature=1.0) for r in episode(rng)] for _ in range(14)]
    expected, alone = serve(scripts)
    replicas = Replicas([Engine(tiny.MODEL, ROLES, CAPACITY, (-1,)) for _ in range(2)], Costs())
    found = sorted(scheduler.run(replicas, [scheduler.Job(ask(*each), 0) for each in scripts]))
    assert [[r.tokens for r in each] for _, each in found] == [
        [r.tokens for r in each] for each in expected
    ]
    assert replicas.capacity.slots == 2 * CAPACITY.slots
    assert replicas.costs.generated_tokens == alone.costs.generated_tokens


def test_a_step_costs_only_its_new_tokens():
    trunk = tuple(range(30))
    script = [Generate("a", trunk + branch, 1) for branch in [(), (1, 2, 3), (4, 5)]]
    costs = serve([script])[1].costs
    # The trunk's last token is read again only when a reply starts from it.
    assert (costs.prompt_tokens, costs.generated_tokens) == (30 + 3 + 2, 3)


def test_samples_do_not_depend_on_slot_batch_or_order():
    rng = np.random.default_rng(1)
    lengths = 1, 5, 8, 9, 63, 64, 65
    scripts = [[Generate("a", tiny.tokens(rng, n), 40, 1.0, 0.9)] for n in lengths]
    seeds = list(range(len(scripts)))

    def tokens(scripts, seeds):
        return [replies[0].tokens for replies in serve(scripts, seeds)[0]]

    together = tokens(scripts, seeds)
    assert [len(reply) for reply in together] == [40] * len(scripts)
    assert tokens(scripts[::-1], seeds[::-1]) == together[::-1]
    assert [tokens([x], [s])[0] for x, s in zip(scripts, seeds, strict=True)] == together
    assert tokens(scripts[:1], [99]) != together[:1]


@pytest.mark.parametrize("temperature", [0.0, 0.3, 1.0])
def test_guessing_changes_no_reply(temperature):
    """A random model soon loops, so many guesses are right, up to and past a stop or a budget."""
    rng = np.random.default_rng(3)
    scripts = [
        [
            Generate(
                "a", tiny.tokens(rng, 5) * 4, int(n), temperature, forced=tiny.tokens(rng, n % 4)
            )
        ]
        for n in rng.integers(1, 80, 24)
    ]
    seeds = list(range(len(scripts)))
    plain, guessed = (serve(scripts, seeds, (7,), c)[0] for c in (CAPACITY, GUESSING))
    assert {reply.stop for (reply,) in plain} == {7, None}
    for (a,), (b,) in zip(plain, guessed, strict=True):
        assert (a.tokens, a.stop) == (b.tokens, b.stop)
        np.testing.assert_allclose([a.head, *a.log_probs], [b.head, *b.log_probs], atol=1e-4)


def test_rollouts_of_one_task_compute_its_opening_once():
    opening = tiny.tokens(np.random.default_rng(4), 130)
    requests = [Generate("a", (*opening, i, i), 3) for i in range(6)]
    other = Generate("a", opening[::-1][:20], 1)  # What each slot holds before.
    replies, engine = serve([[other, request] for request in requests])
    assert engine.costs.prompt_tokens == len(opening) + (20 + 2) * len(requests)
    for request, (_, reply) in zip(requests, replies, strict=True):
        assert reply.tokens == tiny.greedy(ROLES["a"], request.prompt, 3)


def test_a_stop_token_ends_the_reply_and_is_not_part_of_it():
    request = Generate("a", (1, 2), 8, forced=(5, 6, 7, 8))
    ((reply,),), _ = serve([[request]], stop_ids=(7,))
    assert (reply.tokens, reply.stop) == ((5, 6), 7)
    logits, _ = tiny.read(ROLES["a"], (1, 2, 5))
    expected = scipy.special.log_softmax(logits, -1)[[1, 2], [5, 6]]
    np.testing.assert_allclose(reply.log_probs, expected, atol=1e-4)


@pytest.mark.parametrize("capacity", [CAPACITY, GUESSING])
def test_a_low_head_ends_the_reply_before_it_starts(capacity):
    request = Generate("a", (1, 2, 3), 4)
    ((free,),), _ = serve([[request]], capacity=capacity)
    script = [request._replace(min_head=free.head), request._replace(min_head=free.head - 1e-4)]
    ((stopped, let_through),), _ = serve([script], capacity=capacity)
    assert (stopped.tokens, stopped.head) == ((), free.head)
    assert let_through.tokens == free.tokens


def test_new_prompts_and_new_weights_compile_nothing():
    rng = np.random.default_rng(2)
    serve([episode(rng) for _ in range(9)])
    before = [step._cache_size() for step in decoding.steps("cpu")]
    serve([episode(rng) for _ in range(7)], roles={"a": tiny.variables(3), "b": tiny.variables(4)})
    assert [step._cache_size() for step in decoding.steps("cpu")] == before


def test_a_request_past_the_context_is_refused():
    with pytest.raises(ValueError, match="context of 160"):
        serve([[Generate("a", (1,) * 158, 3)]])


@pytest.mark.parametrize("capacity", [CAPACITY, GUESSING])
def test_alternatives_and_probes_are_those_of_a_plain_reading(capacity):
    rng = np.random.default_rng(0)
    options = [{"alternatives": 3}, {"probe": (5, 0, 9)}, {"alternatives": 2, "forced": (7,)}, {}]
    requests = [Generate("a", tiny.tokens(rng, 9), decoding.BURST + 2, **each) for each in options]
    for request, (reply,) in zip(
        requests, serve(zip(requests), [0] * 4, (-1,), capacity)[0], strict=True
    ):
        logits = tiny.read(ROLES["a"], request.prompt + reply.tokens)[0][
            len(request.prompt) - 1 : -1
        ]
        np.testing.assert_allclose(reply.probed, logits[0, list(request.probe)], atol=1e-4)
        assert len(reply.alternatives) == len(logits) * bool(request.alternatives)
        for found, row in zip(
            reply.alternatives, scipy.special.log_softmax(logits, -1), strict=False
        ):
            tokens, log_probs = zip(*found, strict=True)
            assert tokens == tuple(np.argsort(-row)[: request.alternatives])
            np.testing.assert_allclose(log_probs, row[list(tokens)], atol=1e-4)
