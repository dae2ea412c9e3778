"""Makes a data frame of numbers in Polars, and prints its size, since the wheel exports no statistics."""

from importlib import import_module

polars = import_module("polars")
frame = polars.DataFrame({"a": polars.int_range(0, 10_000_000, eager=True)})
frame = frame.with_columns(b=polars.col("a") * 2, c=polars.col("a") + 7)
print(frame.sum().row(0))
print(frame.estimated_size())
