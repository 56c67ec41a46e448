"""The documented transport updates in the log domain, with every term kept and nothing cached."""

import torch


def log_sinkhorn(logits, a, b, steps, f):
    """Columns, then rows. Returns the plan's logarithm and the row potential."""
    for _ in range(steps):
        g = b.log() - (logits + f[:, None]).logsumexp(0)
        f = a.log() - (logits + g).logsumexp(1)
    return logits + f[:, None] + g, f


def gromov_plan(
    c1,
    c2,
    cost,
    alpha=1.0,
    epsilon=0.05,
    eta=1.0,
    keep=None,
    steps=10,
    sinkhorn_steps=20,
    warm_start=True,
):
    """For symmetric structures and uniform weights."""
    a, b = (each.new_full((len(each),), 1 / len(each)) for each in (c1, c2))
    keep = 1 - eta if keep is None else keep
    log_plan, f = torch.outer(a, b).log(), torch.zeros_like(a)
    for _ in range(steps):
        plan = log_plan.exp()
        loss = (c1**2 @ plan.sum(1))[:, None] + c2**2 @ plan.sum(0) - 2 * c1 @ plan @ c2
        logits = keep * log_plan - eta / epsilon * ((1 - alpha) * cost + 2 * alpha * loss)
        log_plan, f = log_sinkhorn(logits, a, b, sinkhorn_steps, f if warm_start else 0 * a)
    return log_plan.exp()


def four_index_sum(c1, c2, plan):
    differences = c1[:, None, :, None] - c2[None, :, None, :]
    return torch.einsum("ijkl,ij,kl->", differences**2, plan, plan)
