"""What the client needs of torch.distributed. It never imports torch: if nobody has, there is no process group."""

import contextlib
import os
import sys
from typing import Any, TypeVar

_Value = TypeVar("_Value")


def current() -> Any:
    """The module torch.distributed if it has a process group, else None."""
    module = sys.modules.get("torch.distributed")
    # Another thread may be in the middle of importing it.
    return module if hasattr(module, "is_initialized") and module and module.is_initialized() else None


def use_store(method: str, key: str, *arguments: Any) -> Any:
    """Calls a method of the process group's store. None if there is no store to talk to.

    The MPI backend has only a placeholder, and a TCP store ends with rank 0, which may finish before the others.
    """
    if distributed := current():
        # torchrun may keep one store through the restarts of a job.
        prefix = f"graphfeed/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/"
        with contextlib.suppress(RuntimeError):
            return getattr(distributed.distributed_c10d._get_default_store(), method)(prefix + key, *arguments)
    return None


def set_once(key: str, value: str) -> str | None:
    """Stores the value unless another process was first, and gives the one that stands."""
    # Not `compare_set`, which can crash the interpreter in torch 2.3.
    if use_store("add", f"{key}/claims", 1) == 1:
        use_store("set", key, value)
    stored = use_store("get", key)
    return None if stored is None else str(stored.decode())


def all_gather(value: _Value, group: Any, loaders_device: Any) -> list[_Value]:
    distributed = current()
    values = [value] * distributed.get_world_size(group)
    with _on_own_gpu(group or distributed.group.WORLD, loaders_device):
        distributed.all_gather_object(values, value, group=group)
    return values


def _on_own_gpu(group: Any, loaders_device: Any) -> contextlib.AbstractContextManager[Any]:
    """Over NCCL, objects go through the thread's current device, which is GPU 0 on every rank until `set_device`."""
    if (
        "cpu" in [device.type for device in group._device_types]
        or not (cuda := sys.modules["torch"].cuda).is_available()
    ):
        return contextlib.nullcontext()
    device = getattr(group, "bound_device_id", None)
    if device is None and getattr(loaders_device, "type", None) == "cuda":
        device = loaders_device
    if device is None:
        device = cuda.current_device()
        if device == 0:
            # The model is on the GPU where the process has most memory. Asking makes no context on the others.
            device = max(range(cuda.device_count()), key=cuda.memory_reserved)
    context: contextlib.AbstractContextManager[Any] = cuda.device(device)
    return context
