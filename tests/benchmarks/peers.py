"""Our calls beside other people's, which must give the same answer."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from tests.benchmarks.measure import DEVICE, ON_GPU, median_seconds, peak_bytes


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
    gpu_targets: tuple[float, float] = (0, float("inf"))
    """The same two on an H100, where the memory is the last peer's: the batched call."""
    tolerance: float = 1e-3
    """The largest relative difference between the answers, in norm."""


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


def compare(case, peer, sheet):
    theirs, ours = job(peer.theirs, case), job(peer.ours, case)
    differences = [float((a - b).norm() / b.norm()) for a, b in zip(ours(), theirs(), strict=True)]
    # Gradients pass through every step twice, and so gather more rounding than answers do.
    for at, difference in enumerate(differences):
        what = f"{case.name}, {'gradient' if at else 'answer'} against {peer.name}"
        sheet.at_most(what, difference, case.tolerance * (10 if at else 1))
    their_time, our_time = median_seconds([theirs, ours], sheet.seconds)
    return {
        "peer": peer.name,
        "their_time": their_time,
        "our_time": our_time,
        "their_memory": peak_bytes(theirs),
        "our_memory": peak_bytes(ours),
        "difference": differences[0],
    }


def report(cases, sheet):
    """Print a row for each case."""
    sheet.table(
        "Work", "Peers, ms", "Ours, ms", "Speed-up", "Leanest peer, MB", "Ours, MB", "Difference"
    )
    for case in (case for case in cases if sheet.wants(case.name)):
        results = [compare(case, peer, sheet) for peer in case.peers]
        fastest = min(results, key=lambda result: result["their_time"])
        leanest = min(results, key=lambda result: result["their_memory"])
        speed_up = fastest["their_time"] / fastest["our_time"]
        sheet.row(
            case.name,
            ", ".join(f"{each['peer']} {1e3 * each['their_time']:,.1f}" for each in results),
            f"{1e3 * fastest['our_time']:,.1f}",
            f"{speed_up:.1f}x",
            f"{leanest['their_memory'] / 1e6:,.3f}",
            f"{leanest['our_memory'] / 1e6:,.3f}",
            f"{fastest['difference']:.0e}",
        )
        least, most = case.gpu_targets if ON_GPU else (case.target, case.memory_target)
        sheet.at_least(f"{case.name}, speed-up", speed_up, least)
        rival = results[-1] if ON_GPU else leanest
        share = rival["our_memory"] / rival["their_memory"]
        sheet.at_most(f"{case.name}, share of the memory", share, most)
