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


def native_precision(device: torch.device, precision: str) -> str:
    """Return ``precision``, or float32 if the device would only emulate it, which is slower."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return precision if native else "float32"
