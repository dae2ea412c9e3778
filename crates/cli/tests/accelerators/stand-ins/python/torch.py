"""A stand-in for PyTorch that holds 20 MiB of the stand-in driver's. It only tries the hardware checks' own logic."""

import ctypes
import os
from unittest.mock import MagicMock

HELD_BYTES = 20 << 20

driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
driver.cuCtxSetCurrent(context)
driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(HELD_BYTES))

cuda, nn, profiler, randn = MagicMock(), MagicMock(), MagicMock(), MagicMock()
cuda.memory_allocated.return_value = HELD_BYTES
cuda.memory_reserved.return_value = HELD_BYTES + ("STAND_IN_EXAGGERATES" in os.environ)
cuda.max_memory_allocated.return_value = 0
