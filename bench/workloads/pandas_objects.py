"""Makes a data frame of Python's objects in pandas, and prints tracemalloc's peak, if that is on."""

import tracemalloc
from importlib import import_module

pandas = import_module("pandas")
frame = pandas.DataFrame({"pair": [(number, "x" * (number % 900)) for number in range(1_000_000)]})
print(frame.pair.map(lambda pair: len(pair[1])).sum())
print(tracemalloc.get_traced_memory()[1])
