"""Allocates blocks of distinct sizes at seeded points of many sorts, and writes each size with the interpreter's own stack there."""

import asyncio
import ctypes
import dataclasses
import functools
import inspect
import json
import os
import random
import sys
import threading
import traceback

FIRST_SIZE = 100_000
# A call through CDLL releases the GIL, and one through PyDLL keeps it.
RELEASING, HOLDING = ctypes.CDLL(None), ctypes.PyDLL(None)
for library in RELEASING, HOLDING:
    library.malloc.restype = ctypes.c_void_p
    library.free.argtypes = [ctypes.c_void_p]
draw = random.Random(int(sys.argv[2]))
points = {}


def qualify(code, prefix):
    """Versions before 3.11 have no qualified names. Those of this file follow from how its classes and functions nest."""
    qualified[code.co_name, code.co_firstlineno] = prefix + code.co_name
    if not code.co_name.startswith("<"):
        prefix += code.co_name + (".<locals>." if code.co_flags & inspect.CO_NEWLOCALS else ".")
    for inner in filter(inspect.iscode, code.co_consts):
        qualify(inner, prefix)


def name_of(code):
    if hasattr(code, "co_qualname"):
        return code.co_qualname
    return qualified[code.co_name, code.co_firstlineno] if code.co_filename == __file__ else "*" + code.co_name


qualified = {}
qualify(sys._getframe().f_code, "")


def note(size):
    caller = sys._getframe(1)
    frames = [frame for frame, _ in traceback.walk_stack(caller)]
    names = [name_of(frame.f_code) for frame in frames]
    entries = reversed(traceback.extract_stack(caller))
    points[size] = [[name, entry.filename, entry.lineno] for name, entry in zip(names, entries)]
    return size


def point():
    size, library = FIRST_SIZE + len(points), draw.choice([RELEASING, HOLDING])
    library.free(library.malloc(note(size)))


def descend(depth):
    if depth == 0 or draw.random() < 0.2:
        point()
    if depth:
        draw.choice(WAYS)(depth - 1)
    if draw.random() < 0.1:
        point()


def plain(depth):
    descend(
        depth,
    )


def through_c(depth):
    sorted([depth], key=functools.partial(descend))


def generator(depth):
    def rows():
        yield descend(depth)
        yield from [point()]

    def outer():
        yield from rows()

    for _ in outer():
        pass


def comprehension(depth):
    return [next(descend(depth) for _ in "a") for _ in "b"]


def coroutine(depth):
    async def inner():
        await asyncio.sleep(0)
        descend(depth)

    async def outer():
        await inner()

    running = outer()
    running.send(None)
    next(running.__await__(), None)


@dataclasses.dataclass
class Größe:
    depth: int

    def __post_init__(self):
        self.模型

    @property
    def 模型(self):
        descend(self.depth)


class Dying:
    def __init__(self, depth):
        self.depth = depth
        point()

    def __del__(self):
        descend(self.depth)


def finalizer(depth):
    dying = Dying(depth)
    return dying.depth


def handler(depth):
    try:
        raise ValueError
    except ValueError:
        descend(depth)


def compiled(depth):
    """The code is freed afterwards, and the next one of its size takes its address."""
    name, gap = f"made_{draw.randrange(100, 999)}", "\n" * draw.randrange(300)
    names = {"descend": descend}
    exec(compile(f"def {name}():{gap}\n descend({depth})\n{name}()", f"<{name}🐍>", "exec"), names)
    names.clear()


def thread(depth):
    worker = threading.Thread(target=descend, args=(depth,))
    worker.start()
    worker.join()


def deep(depth, levels=70):
    return deep(depth, levels - 1) if levels else point()


def callback(depth):
    compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(lambda *_: descend(depth) or 0)
    RELEASING.qsort((ctypes.c_int * 2)(), 2, 4, compare)


WAYS = [plain, through_c, generator, comprehension, coroutine, Größe, finalizer, handler, compiled, thread, callback] * 5 + [deep]


def fill(count):
    while len(points) < count:
        descend(draw.randrange(5))


def main(count):
    fill(count * 9 // 10)
    if os.fork():
        return os.wait()
    fill(count)
    with open("points.json", "w") as file:
        json.dump(points, file)


main(int(sys.argv[1]))
