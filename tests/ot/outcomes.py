"""A solver's results and all their gradients, by cosodkit and in the log domain."""

import torch

from cosodkit.ot import gromov_wasserstein_features, sinkhorn
from tests.reference.transport import four_index_sum, log_sinkhorn


def solver_outcome(name, inputs, epsilon, steps):
    """``inputs`` are x, y, cost, a and b. Gromov-Wasserstein takes two proximal steps."""
    x, y, cost, a, b = leaves = [each.clone().requires_grad_() for each in inputs]
    if name == "sinkhorn":
        plan, value, _ = sinkhorn(cost, a, b, epsilon, steps)
    else:
        options = {"keep": 1, "steps": 2, "semi_relaxed": name == "semi_relaxed"}
        if name == "balanced":
            options |= {"sinkhorn_steps": steps, "warm_start": False}
        plan, value, _ = gromov_wasserstein_features(x, y, a, b, cost, 0.5, epsilon, **options)
    return _with_gradients(plan, value, leaves)


def outcome_in_log_domain(name, inputs, epsilon, steps):
    x, y, cost, a, b = leaves = [each.clone().requires_grad_() for each in inputs]
    if name == "sinkhorn":
        plan = log_sinkhorn(-cost / epsilon, a, b, steps, 0 * a)[0].exp()
        return _with_gradients(plan, (plan * cost).sum(), leaves)
    c1, c2 = x @ x.T, y @ y.T
    log_plan = torch.outer(a, b / b.sum() if name == "semi_relaxed" else b).log()
    for _ in range(2):
        plan = log_plan.exp()
        loss = (c1**2 @ a)[:, None] + c2**2 @ plan.sum(0) - 2 * c1 @ plan @ c2
        logits = log_plan - (cost / 2 + loss) / epsilon
        if name == "semi_relaxed":
            log_plan = logits.log_softmax(1) + a.log()[:, None]
        else:
            log_plan, _ = log_sinkhorn(logits, a, b, steps, 0 * a)
    plan = log_plan.exp()
    return _with_gradients(plan, ((plan * cost).sum() + four_index_sum(c1, c2, plan)) / 2, leaves)


def _with_gradients(plan, value, leaves):
    found = {"plan": plan.detach(), "value": value.detach().clone()}
    probe = torch.arange(plan.numel(), device=plan.device).view_as(plan) % 5
    for field, scalar in (("value", value), ("plan", (plan * probe).sum())):
        grads = torch.autograd.grad(scalar, leaves, retain_graph=True, materialize_grads=True)
        names = (f"{field} by {leaf}" for leaf in ("x", "y", "cost", "a", "b"))
        found |= zip(names, grads, strict=True)
    return found
