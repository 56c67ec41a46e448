"""Timing and peak memory of calls that must give the same answer."""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass
class Peer:
    """Someone else's call, and ours with the settings that give the same answer."""

    name: str
    theirs: Callable
    ours: Callable


@dataclass
class Case:
    name: str
    inputs: list[torch.Tensor]
    peers: list[Peer]
    backward: bool = False
    target: float = 1.0
    """The least speed-up over the fastest peer, on two CPU cores."""
    memory_target: float = 1.0
    """The largest share of the leanest peer's peak memory."""
    tolerance: float = 1e-3
    """The largest relative difference between the answers, in norm."""


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    parser.add_argument("--seconds", type=float, default=3, help="time to spend on each comparison")
    parser.add_argument("--photos", type=Path, help="a folder of 20 or more related pictures")
    return parser.parse_args()


def seconds(call):
    torch.get_device_module(DEVICE).synchronize()
    start = time.perf_counter()
    call()
    torch.get_device_module(DEVICE).synchronize()
    return time.perf_counter() - start


def median_seconds(calls, budget):
    """Time the calls in turn, at least three times, so that drift in the machine hits all alike."""
    rounds = []
    while len(rounds) < 3 or sum(map(sum, rounds)) < budget:
        rounds.append([seconds(call) for call in calls])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def peak_bytes(call):
    """Return the most that torch's allocator held during the call, beyond what it held before."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events))


def job(function, case):
    """Return a call that gives the answer and, for a case with backward, its gradients."""
    inputs = [each.detach().to(DEVICE).requires_grad_(case.backward) for each in case.inputs]
    probes = []

    def call():
        with torch.set_grad_enabled(case.backward):
            answer = function(*inputs)
        if not case.backward:
            return [answer]
        if not probes:
            probes.append(torch.randn(answer.shape, generator=torch.manual_seed(0)).to(answer))
        return [answer.detach(), *torch.autograd.grad(answer, inputs, probes)]

    return call


def compare(case, peer, budget):
    theirs, ours = job(peer.theirs, case), job(peer.ours, case)
    differences = [float((a - b).norm() / b.norm()) for a, b in zip(ours(), theirs(), strict=True)]
    # Gradients pass through every step twice, and so gather more rounding than answers do.
    assert differences[0] <= case.tolerance, f"{case.name}, {peer.name}: {differences}"
    assert all(each <= 10 * case.tolerance for each in differences[1:]), (case.name, differences)
    their_time, our_time = median_seconds([theirs, ours], budget)
    return {
        "peer": peer.name,
        "their_time": their_time,
        "our_time": our_time,
        "their_memory": peak_bytes(theirs),
        "our_memory": peak_bytes(ours),
        "difference": differences[0],
    }


def report(cases, options):
    """Print a Markdown table. On a CPU, exit with an error if a target is missed."""
    machine = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU"
    print(f"torch {torch.__version__}, {machine}, {torch.get_num_threads()} threads\n")
    print("| Work | Peers, ms | Ours, ms | Speed-up | Leanest peer, MB | Ours, MB | Difference |")
    print("|---|---|---|---|---|---|---|")
    missed = []
    for case in cases:
        if options.only not in case.name:
            continue
        results = [compare(case, peer, options.seconds) for peer in case.peers]
        fastest = min(results, key=lambda result: result["their_time"])
        leanest = min(results, key=lambda result: result["their_memory"])
        speed_up = fastest["their_time"] / fastest["our_time"]
        peers = ", ".join(f"{each['peer']} {1e3 * each['their_time']:,.1f}" for each in results)
        print(
            f"| {case.name} | {peers} | {1e3 * fastest['our_time']:,.1f} | {speed_up:.1f}x "
            f"| {leanest['their_memory'] / 1e6:,.3f} | {leanest['our_memory'] / 1e6:,.3f} "
            f"| {fastest['difference']:.0e} |",
            flush=True,
        )
        if speed_up < case.target:
            missed.append(f"{case.name}: {speed_up:.2f}x, where the target is {case.target}x")
        if (share := leanest["our_memory"] / leanest["their_memory"]) > case.memory_target:
            missed.append(f"{case.name}: {share:.2f} of the memory, not {case.memory_target}")
    if missed and DEVICE.type == "cpu":
        raise SystemExit("\n".join(["\nMissed:", *missed]))
