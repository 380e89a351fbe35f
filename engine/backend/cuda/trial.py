"""Tries a GPU before it is trusted with a run."""

import shutil
from functools import cache

import torch
from torch import Tensor

from reverie.engine.backend import dispatch
from reverie.engine.backend.cuda import fusion
from reverie.engine.backend.cuda.graphs import Replay
from reverie.engine.backend.random import Random
from reverie.engine.errors import InputError

_FULL = ("CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED")
"""What torch says when there is no room even to open the device or a library."""
_INSTALL = "https://pytorch.org/get-started/locally/"


class UnusableGPUError(InputError):
    """Its message is the reason, and then the remedy."""


def is_full(error: BaseException | None) -> bool:
    """Whether an error says that the GPU is out of memory."""
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in _FULL)


def absence() -> str:
    """Why torch sees no GPU, and the remedy."""
    if not (torch.version.cuda or torch.version.hip):
        return f"this build of torch has no CUDA. Install one that has ({_INSTALL})"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        if "too old" in str(error):
            return f"the driver is too old for CUDA {torch.version.cuda}. Update it, or install a torch that suits it"
    has_driver = shutil.which("nvidia-smi")
    return "no CUDA device is visible. " + ("Check CUDA_VISIBLE_DEVICES" if has_driver else "Install NVIDIA's driver")


@cache
def require_sound(device: torch.device) -> str:
    """Raise `UnusableGPUError` unless a small graph gives the CPU's answers. Returns anything else worth telling.

    Only a pass is remembered, as a full GPU may have room later.
    """
    # These are for the whole process. TF32, which cuDNN uses unless it is told not to, keeps only 10 bits.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    if not (fault := _fault(device, fuses=True)):
        return ""
    if is_full(fault):
        raise UnusableGPUError("its memory is full. See what is using it with nvidia-smi")
    if lasting := _fault(device, fuses=False):
        raise UnusableGPUError(_explained(device, lasting))
    fusion.failed_on.add(device)
    return f"Fused kernels do not work on {device} ({_first_line(fault)}), so it trains without them, more slowly."


def _fault(device: torch.device, *, fuses: bool) -> Exception | None:
    with dispatch.kernels(False):
        expected = _answers(torch.device("cpu"))
    try:
        with dispatch.kernels(fuses), torch.cuda.device(device):
            found = _answers(device)
    except Exception as error:  # The driver and each library have errors of their own.
        return error.with_traceback(None)
    return None if found.allclose(expected, rtol=1e-2, atol=1e-2) else ArithmeticError("it gave wrong answers")


def _answers(device: torch.device) -> Tensor:
    """Two steps that draw, multiply, convolve and sum. A GPU replays them as a graph."""
    random = Random([0], device, torch.float32)
    total = torch.zeros(16, 16, dtype=torch.float32, device=device)

    def step(_: Tensor) -> None:
        x = random.normal(16, 16)
        maps = torch.nn.functional.conv2d(x[None, None], x[None, None, :3, :3], padding=1)
        y, slope = _arithmetic(torch.addmm(x[0], x, maps[0, 0]) / 16, x[:1])
        total.add_(y).add_(slope).add_(x.sum(0))

    take = Replay(step, total, [total, random.state], random) if device.type == "cuda" else step
    for _ in range(2):
        take(total)
    return total.cpu()


@fusion.fused
def _arithmetic(z: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    y = torch.sigmoid(z + bias)
    return torch.where(y > 0, y.sqrt(), y) + z.relu(), 0.9**y * z.tanh().exp()


def _explained(device: torch.device, fault: Exception) -> str:
    if "no kernel image" not in str(fault) and "ARCH_MISMATCH" not in str(fault):
        return f"it failed a trial ({_first_line(fault)}). Check the driver with nvidia-smi"
    major, minor = torch.cuda.get_device_capability(device)
    return (
        f"this torch has no kernels for the {torch.cuda.get_device_name(device)} (sm_{major}{minor}), only for "
        f"{', '.join(torch.cuda.get_arch_list())}. Install a build that has, such as the one for CUDA 12.6 for an "
        f"older GPU ({_INSTALL})"
    )


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
