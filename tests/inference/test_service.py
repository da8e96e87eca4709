"""Programs that arrive while others run."""

import threading

import pytest

from comap_jax.inference.engine import Capacity
from comap_jax.inference.requests import Fork, Generate
from comap_jax.inference.service import Service


class Echo:
    """Answers with each prompt, once `go` is set. A prompt of 0 breaks it."""

    capacity = Capacity(slots=3, length=8, rows=3, chunk=8)

    def __init__(self, batches, go, busy):
        self.batches, self.go, self.busy, self.queue = batches, go, busy, []

    def submit(self, slot, request, seed):
        self.queue.append((slot, request.prompt[0]))

    def advance(self):
        self.busy.set()
        assert self.go.wait(10)
        self.batches.append([number for _, number in self.queue])
        if 0 in self.batches[-1]:
            raise MemoryError
        replies, self.queue = self.queue, []
        return replies


def program(*numbers):
    total = 0
    for number in numbers:
        total += yield Generate("policy", (number,), 1)
    return total


@pytest.fixture
def parts():
    batches, go, busy = [], threading.Event(), threading.Event()
    service = Service(lambda: Echo(batches, go, busy))
    yield service, batches, go, busy
    go.set()
    service.close()


def test_a_late_program_joins_the_next_batch_and_a_cancelled_one_leaves(parts):
    service, batches, go, busy = parts
    first, cancelled = service.submit([program(1, 2, 3), program(7, 8)])
    assert busy.wait(10)
    late = service.submit([program(4), program(5), program(6)])
    cancelled.cancel()
    go.set()
    assert [future.result(10) for future in (first, *late)] == [6, 4, 5, 6]
    assert batches == [[1, 7], [2, 4, 5], [3, 6]]


def test_a_failure_reaches_its_caller_and_spoils_no_later_call(parts):
    service, _, go, _ = parts
    go.set()
    with pytest.raises(MemoryError):
        service.run([program(1, 0), program(1, 1, 1)])
    with pytest.raises(PermissionError):
        service.run([(request for request in [Fork()])])
    assert service.run(program(n, n) for n in range(1, 8)) == [2, 4, 6, 8, 10, 12, 14]
