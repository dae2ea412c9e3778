"""Runs a small workload in one framework, and prints the device memory it holds and its tensors' peak."""

import os
import sys
from importlib import import_module

NO_GPU = 77
# The bytes that are held, the peak of the tensors or 0 if there are none, and 1 if that peak is exact.
Figures = tuple[int, int, int]


def torch() -> Figures | None:
    """A convolution, which loads cuDNN or MIOpen, with the framework's own profiler on."""
    library = import_module("torch")
    if not library.cuda.is_available():
        return None
    layer = library.nn.Conv2d(16, 32, 3).cuda()
    with library.profiler.profile():
        layer(library.randn(32, 16, 256, 256, device="cuda")).sum().backward()
    library.cuda.synchronize()
    # A driver's pool is counted by what is asked of it, and not by what it keeps.
    if "cudaMallocAsync" in os.environ["PYTORCH_CUDA_ALLOC_CONF"]:
        return library.cuda.memory_allocated(), library.cuda.max_memory_allocated(), 0
    return library.cuda.memory_reserved(), library.cuda.max_memory_allocated(), 1


def jax() -> Figures | None:
    device = import_module("jax").devices()[0]
    if device.platform != "gpu":
        return None
    matrix = import_module("jax.numpy").ones((8192, 8192))
    (matrix + matrix).block_until_ready()
    return device.memory_stats()["pool_bytes"], device.memory_stats()["peak_bytes_in_use"], 1


def cupy() -> Figures | None:
    library = import_module("cupy")
    if not library.cuda.is_available():
        return None
    library.empty((8192, 8192), "float32")
    return library.get_default_memory_pool().total_bytes(), 0, 0


if __name__ == "__main__":
    held = {"torch": torch, "jax": jax, "cupy": cupy}[sys.argv[1]]()
    print("\nholds", *(held or ()), flush=True)
    # The profile must end with what is held now.
    os._exit(NO_GPU if held is None else 0)
