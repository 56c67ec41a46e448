"""Where a job runs, and in what precision."""

import torch


def choose_device(device: str | torch.device | None) -> torch.device:
    """Return the given device, or by default CUDA if there is a card and else the CPU."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"The device {str(device)!r} cannot be used: {reason}") from None


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Return the context for a recipe's ``train.precision``."""
    half = None if precision == "float32" else getattr(torch, precision)
    return torch.autocast(device.type, half, enabled=half is not None)
