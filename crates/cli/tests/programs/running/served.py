"""Keeps a block for each letter on standard input, in a thread, and answers with a line."""

import ctypes
import sys
import threading

PR_SET_PTRACER = 0x59616D61
kept = []


def remember():
    kept.append(bytes(100_000))


ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)
while sys.stdin.buffer.raw.read(1):
    worker = threading.Thread(target=remember)
    worker.start()
    worker.join()
    print("ok", flush=True)
