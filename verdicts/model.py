"""A random program: what each function does, and how the program is built."""

import random
from dataclasses import dataclass, field
from typing import Literal

KIB = 2**10
MIB = 2**20

# Where a block comes from. `maker` returns malloc's result, which is a tail call; `hidden` is the
# build's other allocator; `pool` stands for an allocator that memline cannot know.
Source = Literal["malloc", "calloc", "aligned", "maker", "hidden", "mmap", "syscall", "pool"]
# When it goes: at once, at the end of its function, or never.
Life = Literal["temporary", "held", "leaked"]
Way = Literal["direct", "pointer", "thread", "fork", "region"]

ALLOCATORS = ["glibc"] * 12 + [
    "shared jemalloc",
    "shared tcmalloc",
    "jemalloc in the executable",
    "jemalloc in a library",
    "oneTBB",
    "pool",
]
HIDDEN = {"jemalloc in the executable", "jemalloc in a library", "oneTBB"}


@dataclass
class Allocate:
    source: Source
    life: Life
    size: int


@dataclass
class Call:
    callee: "Function"
    way: Way


@dataclass
class Twin:
    """A call of one of two functions with the same code, which leak a block and which a linker may fold."""

    which: int
    size: int


@dataclass
class Crowd:
    """Threads that each hold a block at the same moment."""

    count: int
    size: int


Step = Allocate | Call | Twin | Crowd


@dataclass
class Function:
    name: str
    module: int
    is_static: bool = False
    may_inline: bool = False
    steps: list[Step] = field(default_factory=list)


@dataclass
class Program:
    compiler: str
    optimisation: str
    symbols: Literal["-g", "-g0", "-s"]
    linker: list[str]
    allocator: str
    module_count: int
    # Whether `main` opens the last library with dlopen.
    has_plugin: bool
    # The first is `main`. A function calls only later ones, in its own module or a later one.
    functions: list[Function]
    # A function that is never called has this frame, in this module.
    frame_bytes: int
    frame_module: int

    @property
    def hidden_module(self) -> int:
        """The module that can call the hidden allocator."""
        return self.module_count - 1 if self.allocator == "jemalloc in a library" else 0

    @property
    def is_plain(self) -> bool:
        return self.allocator == "glibc" and self.symbols == "-g"


def file_of(module: int) -> str:
    return f"libpart{module}.so" if module else "program"


def generate(seed: int) -> Program:
    draw = random.Random(seed)
    allocator = draw.choice(ALLOCATORS)
    module_count = draw.randint(2 if allocator == "jemalloc in a library" else 1, 3)
    modules = [0, *sorted([*range(module_count), *draw.choices(range(module_count), k=draw.randint(2, 6))])]
    functions = [
        Function(f"work_{number}" if number else "main", module) for number, module in enumerate(modules)
    ]
    program = Program(
        compiler=draw.choice(["gcc", "gcc", "clang"]),
        optimisation=draw.choice(["-O0", "-O2", "-O2"]),
        symbols=draw.choice(("-g", "-g", "-g", "-g0", "-s")),
        linker=draw.choice([[], [], ["-fuse-ld=gold", "-Wl,--icf=all"], ["-fuse-ld=lld", "-Wl,--icf=all"]]),
        allocator=allocator,
        module_count=module_count,
        # jemalloc's thread-local storage is too large for a library that is opened late.
        has_plugin=module_count > 1 and allocator != "jemalloc in a library" and draw.random() < 0.2,
        functions=functions,
        frame_bytes=draw.randint(16, 400) * KIB,
        frame_module=draw.randrange(module_count),
    )
    for function in functions:
        function.steps = [memory_step(draw, program, function) for _ in range(draw.randint(0, 3))]
    for number, callee in enumerate(functions[1:], 1):
        if not callee.steps:
            callee.steps.append(memory_step(draw, program, callee))
        callers = draw.sample(functions[:number], min(number, draw.choice([1, 1, 2])))
        for caller in callers:
            ways: list[Way] = ["direct", "pointer", "thread", "fork", "region"]
            call = Call(callee, draw.choices(ways, [14, 1, 2, 2, 2])[0])
            # A last call is a jump at -O2.
            place = len(caller.steps) if draw.random() < 0.5 else draw.randint(0, len(caller.steps))
            caller.steps.insert(place, call)
        callee.is_static = all(caller.module == callee.module for caller in callers) and draw.random() < 0.5
        callee.may_inline = draw.random() < 0.4
    if allocator == "pool":
        functions[0].steps.insert(0, Allocate("pool", "leaked", draw.randint(24, 48) * MIB))
    return program


def memory_step(draw: random.Random, program: Program, function: Function) -> Step:
    size = draw.choice([draw.randint(1, 200), draw.randint(1, 200) * KIB, draw.randint(64, 1024) * KIB])
    lives: list[Life] = ["temporary", "held", "leaked"]
    life, kind = draw.choice(lives), draw.random()
    if program.allocator in HIDDEN and function.module == program.hidden_module and kind < 0.5:
        return Allocate("hidden", life, size)
    if kind < 0.1:
        return Twin(draw.randrange(2), size)
    if kind < 0.14:
        return Crowd(draw.randint(2, 4), size)
    if kind < 0.26:
        # Whole pages of any size, so that nothing is rounded.
        return Allocate(draw.choice(("mmap", "syscall")), life, draw.randint(1, 16) * 64 * KIB)
    return Allocate(draw.choice(("malloc", "malloc", "calloc", "aligned", "maker")), life, size)
