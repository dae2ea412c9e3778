"""Tests under budgets. Each name says what the plugin should make of it."""

import ctypes
import unittest

import pytest

import memline

kept = []
pytestmark = pytest.mark.memline(heap_peak="40 MB")


def load(size):
    return bytearray(size)


@pytest.mark.memline(heap_peak="20 MB", heap_growth=0, heap_leaked=0, heap_lost=0, stack_peak="1MiB", gpu_peak=0)
def test_passes_when_it_frees_all():
    rows = [(number, float(number), {"key": [number]}) for number in range(1000)]
    assert len(load(10_000_000)) > len(rows)


@pytest.mark.memline(heap_peak="20 MB")
def test_fails_at_its_peak_and_not_by_its_churn():
    for _ in range(100):
        bytes(1_000_000)
    large = load(25_000_000)
    assert large


def test_fails_by_the_modules_marker():
    load(50_000_000)


@pytest.mark.memline(heap_growth="1 kB")
def test_fails_by_growing():
    load(9_000_000)
    kept.append(bytes(70_000))


@pytest.mark.memline(heap_growth="1 kB")
def test_passes_when_it_replaces_what_was_kept():
    kept[:] = [bytes(100)]


@pytest.mark.memline(heap_lost=0)
def test_fails_by_losing():
    malloc = ctypes.CDLL(None).malloc
    malloc.restype = None
    for _ in range(100):
        malloc(1000)


@pytest.mark.memline(rss_peak="1 MiB")
def test_fails_by_its_rss():
    load(5_000_000)


@pytest.mark.memline(tensor_peak="1 GiB")
def test_fails_without_its_accelerator():
    pass


@pytest.mark.memline(heap_peak=0)
def test_fails_by_itself():
    raise RuntimeError("its own failure")


class TestCase(unittest.TestCase):
    def test_fails_under_unittest(self):
        load(50_000_000)


@pytest.mark.parametrize("size", [1000, 2000])
def test_passes_with_a_region(size):
    with memline.region("décodage"):
        load(size)
