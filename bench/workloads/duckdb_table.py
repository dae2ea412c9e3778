"""Fills a table in DuckDB, and prints what its buffer manager then holds."""

from importlib import import_module

duckdb = import_module("duckdb")
database = duckdb.connect(config={"threads": 1})
database.sql("create table pairs as select range a, range * 2 b from range(20000000)")
print(database.sql("select sum(a) from pairs").fetchall())
print(database.sql("select sum(memory_usage_bytes) from duckdb_memory()").fetchall()[0][0])
