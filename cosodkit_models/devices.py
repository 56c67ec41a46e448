"""Where a job runs, and in what precision."""

import os

import torch

# The values of oneDNN's own switch that keep it from a processor's bfloat16 instructions.
_WITHOUT_BFLOAT16 = {
    "SSE41",
    "AVX",
    "AVX2",
    "AVX2_VNNI",
    "AVX2_VNNI_2",
    "AVX512_CORE",
    "AVX512_CORE_VNNI",
}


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
    """Return the context for a recipe's precision, as far as the device has it."""
    precision = native_precision(device, precision)
    half = None if precision == "float32" else getattr(torch, precision)
    return torch.autocast(device.type, half, enabled=half is not None)


def native_precision(device: torch.device, precision: str) -> str:
    """Return ``precision``, or float32 for a bfloat16 that would be emulated, many times slower."""
    return "float32" if precision == "bfloat16" and not has_bfloat16(device) else precision


def has_bfloat16(device: torch.device) -> bool:
    """Whether a device multiplies matrices of bfloat16 in hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if not (device.type == "cpu" and torch.backends.mkldnn.is_available()):
        return False
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    usable = torch.backends.mkldnn.enabled and cap.upper() not in _WITHOUT_BFLOAT16
    return bool(usable and torch.cpu.get_capabilities().get("avx512_bf16"))
