"""Owners of known size: a line of its own, a line that calls a package, and a line that grows."""

import sys

import package


class Cache:
    def __init__(self):
        self.rows = []

    def load(self):
        self.table = bytearray(int(sys.argv[1]) << 20)
        self.decoded = package.decode(30 << 20)


def work(cache):
    cache.load()


work(Cache())
