"""Works out a program's true figures by following its source, with no help from memline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from model import KIB, MIB, Allocate, Call, Crowd, Function, Program, Twin, file_of

# What the C library may allocate for itself when it starts a thread, opens a library or looks up a symbol.
THREAD_SLACK = (1 * KIB, 2)
PLUGIN_SLACK = (16 * KIB, 60)
# Other allocators bring the C++ runtime, with its reserve for exceptions.
ALLOCATOR_SLACK = (128 * KIB, 60)
# Code, stacks and what an allocator keeps beside the blocks.
RSS_SLACK_BYTES = 32 * MIB


@dataclass(frozen=True)
class Context:
    """Where a thread is, by the source: whatever the compiler inlines, folds or jumps to."""

    functions: frozenset[str] = frozenset()
    modules: frozenset[str] = frozenset()
    regions: frozenset[str] = frozenset()
    # Whether the regions are those of a starter, which a thread takes only while it has none of its own.
    is_taking: bool = False

    def inside(self, function: str, module: int) -> "Context":
        return replace(self, functions=self.functions | {function}, modules=self.modules | {file_of(module)})


@dataclass(eq=False)
class Block:
    kind: str
    size: int
    context: Context


@dataclass
class Process:
    """A forked child counts only what it allocates itself."""

    parent: "Process | None" = None
    blocks: list[Block] = field(default_factory=list)
    live: list[Block] = field(default_factory=list)
    # What was live after each allocation.
    moments: list[list[Block]] = field(default_factory=lambda: [[]])

    def unreachable(self) -> list[Block]:
        """A forked child exits inside its starter, into which any of its functions may be inlined."""
        return [] if self.parent else self.live

    def allocate(self, block: Block) -> Block:
        self.blocks.append(block)
        self.live.append(block)
        self.moments.append(list(self.live))
        return block


@dataclass
class Figure:
    """The truth lies between `least` and `most`. They differ only by what the runtimes allocate."""

    scope: dict[str, str]
    metric: str
    least: int
    most: int


Filter = Callable[[Block], bool]


def total(blocks: list[Block], kind: str, keep: Filter = lambda _: True) -> int:
    return sum(block.size for block in blocks if block.kind == kind and keep(block))


def peak(process: Process, kind: str) -> int:
    return max(total(moment, kind) for moment in process.moments)


class Truth:
    def __init__(self, program: Program) -> None:
        self.program, self.processes, self.threads = program, [Process()], 0
        self.call(program.functions[0], self.processes[0], Context())
        parts = [THREAD_SLACK] * self.threads + [PLUGIN_SLACK] * program.has_plugin
        parts += [ALLOCATOR_SLACK] * (program.allocator not in ("glibc", "pool"))
        self.slack_bytes, self.slack_blocks = (sum(part[index] for part in parts) for index in (0, 1))

    def call(self, function: Function, process: Process, outer: Context) -> None:
        context, module, held = outer.inside(function.name, function.module), function.module, []
        on_new_thread = Context(regions=context.regions, is_taking=True)
        for step in function.steps:
            match step:
                case Allocate(source, life, size):
                    kind = "mapped" if source in ("mmap", "syscall", "pool") else "heap"
                    where = context.inside(f"make_{module}", module) if source == "maker" else context
                    block = process.allocate(Block(kind, size, where))
                    if life == "temporary":
                        process.live.remove(block)
                    held += [block] * (life == "held")
                case Twin(which, size):
                    process.allocate(Block("heap", size, context.inside(f"twin_{module}_{which}", module)))
                case Crowd(count, size):
                    self.threads += count
                    where = on_new_thread.inside(f"crowd_{module}", module)
                    for block in [process.allocate(Block("heap", size, where)) for _ in range(count)]:
                        process.live.remove(block)
                case Call(callee, "thread"):
                    self.threads += 1
                    self.call(callee, process, replace(on_new_thread, modules=frozenset([file_of(module)])))
                case Call(callee, "fork"):
                    self.processes.append(Process(process))
                    self.call(callee, self.processes[-1], replace(context, is_taking=False))
                case Call(callee, "region"):
                    regions = (frozenset() if context.is_taking else context.regions) | {f"in {callee.name}"}
                    self.call(callee, process, replace(context, regions=regions, is_taking=False))
                case Call(callee):
                    self.call(callee, process, context)
        for block in held:
            process.live.remove(block)

    def highest(self, of_process: Callable[[Process], int]) -> int:
        return max(map(of_process, self.processes))

    def leaked(self, keep: Filter) -> int:
        return self.highest(lambda process: total(process.live, "heap", keep))

    def lost(self, keep: Filter) -> tuple[int, int]:
        """No variable outlasts its function, but the caller of `exit` may still have an address."""
        return self.highest(lambda process: total(process.unreachable(), "heap", keep)), self.leaked(keep)

    def heap_blocks(self) -> list[Block]:
        return [block for process in self.processes for block in process.blocks if block.kind == "heap"]

    def scopes(self) -> list[dict[str, str]]:
        """Those that allocated, alone and in pairs."""
        found: set[tuple[tuple[str, str], ...]] = set()
        for block in self.heap_blocks():
            functions = [("function", name) for name in block.context.functions]
            modules = [("module", name) for name in block.context.modules]
            found.update(
                (one,) for one in functions + modules + [("region", name) for name in block.context.regions]
            )
            found.update((module, function) for module in modules for function in sorted(functions)[:1])
        return [dict(scope) for scope in sorted(found)]

    def in_scope(self, scope: dict[str, str]) -> Iterator[Figure]:
        def keep(block: Block) -> bool:
            context = block.context
            names = {"function": context.functions, "module": context.modules, "region": context.regions}
            return all(name in names[key] for key, name in scope.items() if key != "command")

        def at_peak(choose: Callable[[list[int]], int]) -> int:
            """The runtimes' blocks may decide which of two nearly equal moments is the peak."""

            def of_process(process: Process) -> int:
                lowest = peak(process, "heap") - self.slack_bytes
                near = (moment for moment in process.moments if total(moment, "heap") >= lowest)
                return choose([total(moment, "heap", keep) for moment in near])

            return self.highest(of_process)

        allocated = self.highest(lambda process: total(process.blocks, "heap", keep))
        count = self.highest(lambda process: sum(one.kind == "heap" and keep(one) for one in process.blocks))
        yield Figure(scope, "heap.allocated", allocated, allocated + self.slack_bytes)
        yield Figure(scope, "heap.allocations", count, count + self.slack_blocks)
        yield Figure(scope, "heap.at_peak", at_peak(min), at_peak(max) + self.slack_bytes)
        # tcmalloc and oneTBB keep some blocks of their own.
        kept_bytes = self.slack_bytes * (self.program.allocator not in ("glibc", "pool"))
        yield Figure(scope, "heap.leaked", self.leaked(keep), self.leaked(keep) + kept_bytes)
        yield Figure(scope, "heap.lost", *self.lost(keep))

    def of_processes(self) -> Iterator[Figure]:
        def with_ancestors(process: Process | None) -> int:
            return peak(process, "heap") + self.slack_bytes + with_ancestors(process.parent) if process else 0

        heap = self.highest(lambda process: peak(process, "heap"))
        yield Figure({}, "heap.peak", heap, heap + self.slack_bytes)
        yield Figure({"per": "node"}, "heap.peak", heap, self.highest(with_ancestors))
        yield from self.in_scope({"command": "program"})
        # Every block is written to.
        touched = self.highest(lambda process: max(sum(one.size for one in live) for live in process.moments))
        ever = sum(block.size for process in self.processes for block in process.blocks)
        yield Figure({}, "rss.peak", touched, ever + RSS_SLACK_BYTES)
        if self.program.allocator in ("glibc", "pool"):
            mapped = self.highest(lambda process: peak(process, "mapped"))
            left = self.highest(lambda process: total(process.live, "mapped"))
            yield Figure({}, "mapped.peak", mapped, mapped)
            yield Figure({}, "mapped.leaked", left, left)
            yield Figure({}, "stack.frame", self.program.frame_bytes - 128, self.program.frame_bytes + KIB)
