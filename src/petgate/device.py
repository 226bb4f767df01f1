"""Where torch computes, and why."""

import logging
import warnings
from functools import cache
from pathlib import Path

import torch

_NVIDIA_CARDS = Path("/proc/driver/nvidia/gpus")


@cache
def default_device() -> torch.device:
    """The first GPU if torch can use it, and else the CPU. The log `petgate.device` says which."""
    with warnings.catch_warnings(action="ignore"):  # torch's own, of a driver or a card that is too old
        usable = torch.cuda.is_available()
        card = (torch.cuda.get_device_name(), torch.cuda.get_device_capability()) if usable else None
        name, words = choose(
            card, torch.cuda.get_arch_list(), any(_NVIDIA_CARDS.glob("*")), torch.version.cuda
        )
    logging.getLogger(__name__).info("Device: %s", words)
    return torch.device(name)


def choose(
    card: tuple[str, tuple[int, int]] | None, built_for: list[str], present: bool, cuda: str | None
) -> tuple[str, str]:
    """The device, and that choice in words.

    Args:
        card: The name and compute capability of the GPU that torch sees, if any.
        built_for: Its kernels, such as `sm_80`; `compute_90` is one that later cards compile for themselves.
        present: Whether NVIDIA's driver lists a card.
        cuda: The version that torch was built with; None in a build for the CPU.
    """
    if card:
        name, capability = card
        kernels = [
            (kind, divmod(int(number.rstrip("af")), 10))
            for kind, _, number in (k.partition("_") for k in built_for if "_" in k)
        ]
        if not kernels or any(
            own <= capability and (kind == "compute" or own[0] == capability[0]) for kind, own in kernels
        ):
            return "cuda", f"GPU, {name}."
        why = f"this torch has no kernels for the {name} (sm_{capability[0]}{capability[1]})."
        why += " Install a build that has."
    elif not present:
        return "cpu", "CPU."
    elif cuda is None:
        why = "this torch was built without CUDA. Install a CUDA build."
    else:
        why = f"CUDA_VISIBLE_DEVICES hides it, or its driver is too old for this torch's CUDA {cuda}."
    return "cpu", f"CPU. There is a GPU, but {why}"
