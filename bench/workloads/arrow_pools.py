"""Computes on Arrow's arrays, in the pool that the argument names, and prints that pool's peak."""

import os
import sys
from importlib import import_module

os.environ["ARROW_DEFAULT_MEMORY_POOL"] = sys.argv[1]
pyarrow, compute = import_module("pyarrow"), import_module("pyarrow.compute")
numbers = compute.cumulative_sum(pyarrow.repeat(1, 2_000_000))
multiples = [compute.multiply(numbers, factor) for factor in range(20)]
texts = compute.cast(multiples[1], pyarrow.string())
print(compute.sum(multiples[3]), texts[-1])
print(pyarrow.default_memory_pool().max_memory())
