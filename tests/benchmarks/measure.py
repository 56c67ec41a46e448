"""The time, peak memory and arithmetic of a call."""

import statistics
import time
from functools import cache, partial
from itertools import accumulate

import torch

from cosodkit.matmul import matmul
from cosodkit_models.model.flops import flop_counter

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")


def seconds(call):
    torch.get_device_module(DEVICE).synchronize()
    start = time.perf_counter()
    call()
    torch.get_device_module(DEVICE).synchronize()
    return time.perf_counter() - start


def median_seconds(calls, budget, least=3):
    """Time the calls in turn, ``least`` times or more, so that the machine's drift hits all."""
    rounds = []
    while len(rounds) < least or sum(map(sum, rounds)) < budget:
        rounds.append([seconds(call) for call in calls])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def peak_bytes(call):
    """Return the most that torch's allocator held during the call, beyond what it held before."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events), default=0)


def flops(call):
    """Count the call's products and convolutions."""
    with flop_counter() as counter:
        call()
    return counter.get_total_flops()


@cache
def peak_rate():
    """Return the best float32 FLOP/s seen on one large product."""
    rates = []
    for side in (1000, 2000, 8000) if ON_GPU else (1000, 2000):
        square = torch.rand(side, side, device=DEVICE)
        rates.append(2 * side**3 / min(seconds(partial(matmul, square, square)) for _ in range(20)))
    return max(rates)
