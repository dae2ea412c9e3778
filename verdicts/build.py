"""Writes a program as C, and builds it."""

import subprocess
from pathlib import Path

from model import Allocate, Call, Crowd, Function, Program, Step, Twin, file_of

PRELUDE = """\
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <memline.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline))
#define MAPPING(size) NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0
#define TOUCH(block, size) \\
    do { memset(block, 1, size); __asm__ volatile("" :: "r"(block) : "memory"); } while (0)

void *mallocx(size_t, int), dallocx(void *, int), *scalable_malloc(size_t), scalable_free(void *);
static pthread_barrier_t barrier;

APART void *make_@(size_t size) { return malloc(size); }
APART void twin_@_0(size_t size) { void *block = malloc(size); TOUCH(block, size); }
APART void twin_@_1(size_t size) { void *block = malloc(size); TOUCH(block, size); }

void *crowd_@(void *size) {
    void *block = malloc((size_t)size);
    TOUCH(block, (size_t)size);
    pthread_barrier_wait(&barrier);
    free(block);
    return NULL;
}
"""
STATIC_JEMALLOC = ["-ljemalloc_pic", "-lm", "-Wl,--exclude-libs,ALL"]
LIBRARIES = {
    "shared jemalloc": ["-Wl,--no-as-needed", "-ljemalloc"],
    "shared tcmalloc": ["-Wl,--no-as-needed", "-ltcmalloc_minimal"],
    "jemalloc in the executable": STATIC_JEMALLOC,
    "jemalloc in a library": STATIC_JEMALLOC,
    "oneTBB": ["-ltbbmalloc"],
}


def allocation(program: Program, module: int, step: Allocate, name: str) -> tuple[str, str]:
    """The statements that make the block `name`, and those that release it."""
    size, free = step.size, f"free({name});"
    jemalloc = (f"mallocx({size}, 0)", f"dallocx({name}, 0);")
    make, release = {
        "malloc": (f"malloc({size})", free),
        "calloc": (f"calloc(1, {size})", free),
        "aligned": (f"memalign(64, {size})", free),
        "maker": (f"make_{module}({size})", free),
        "hidden": (f"scalable_malloc({size})", f"scalable_free({name});")
        if program.allocator == "oneTBB"
        else jemalloc,
        "mmap": (f"mmap(MAPPING({size}))", f"munmap({name}, {size});"),
        "pool": (f"mmap(MAPPING({size}))", ""),
        "syscall": (f"(void *)syscall(SYS_mmap, MAPPING({size}L))", f"syscall(SYS_munmap, {name}, {size}L);"),
    }[step.source]
    return f"void *{name} = {make}; TOUCH({name}, {size});", release


def target(program: Program, module: int, callee: Function) -> str:
    """An expression for `callee`, in the code of `module`."""
    is_opened = program.has_plugin and module < callee.module == program.module_count - 1
    return f'((void (*)(void))dlsym(RTLD_DEFAULT, "{callee.name}"))' if is_opened else callee.name


def statement(
    program: Program, caller: Function, step: Step, name: str, extras: list[str]
) -> tuple[str, str]:
    """The statements of `step`, and those for its function's end. Functions that it needs go in `extras`."""
    module = caller.module
    match step:
        case Allocate(life=life):
            make, release = allocation(program, module, step, name)
            return make + (release if life == "temporary" else ""), release if life == "held" else ""
        case Twin(which, size):
            return f"twin_{module}_{which}({size});", ""
        case Crowd(count, size):
            each = f"for (int i = 0; i < {count}; i++)"
            start = f"pthread_create({name} + i, NULL, crowd_{module}, (void *){size});"
            begin = f"pthread_t {name}[{count}]; pthread_barrier_init(&barrier, NULL, {count});"
            return f"{begin} {each} {start} {each} pthread_join({name}[i], NULL);", ""
        case Call(callee, way):
            function, start = target(program, module, callee), f"start_{caller.name}_{name}"
            if way == "thread":
                extras.append(f"static void *{start}(void *unused) {{ {function}(); return unused; }}")
            label = f'"in {callee.name}"'
            return {
                "direct": f"{function}();",
                "pointer": f"void (*volatile {name})(void) = {function}; {name}();",
                "thread": f"pthread_t {name}; pthread_create(&{name}, NULL, {start}, NULL); "
                f"pthread_join({name}, NULL);",
                "fork": f"if (fork() == 0) {{ {function}(); exit(0); }} wait(NULL);",
                "region": f"memline_region_begin({label}); {function}(); memline_region_end({label});",
            }[way], ""


def signature(function: Function) -> str:
    if function.name == "main":
        return "int main(void)"
    return f"{'static ' * function.is_static}{'APART ' * (not function.may_inline)}void {function.name}(void)"


def source(program: Program, module: int) -> str:
    parts = [PRELUDE.replace("@", str(module))]
    visible = (one for one in program.functions if one.module == module or not one.is_static)
    parts += [f"{signature(function)};" for function in visible]
    if module == program.frame_module:
        array = f"volatile char bytes[{program.frame_bytes}]"
        parts.append(f"int large_frame(int at) {{ {array}; bytes[at] = 1; return bytes[at]; }}")
    for function in (one for one in program.functions if one.module == module):
        pairs = [
            statement(program, function, step, f"step{number}", parts)
            for number, step in enumerate(function.steps)
        ]
        lines = [first for first, _ in pairs] + [last for _, last in reversed(pairs) if last]
        if function.name == "main":
            plugin = f'if (!dlopen("./{file_of(program.module_count - 1)}", RTLD_NOW | RTLD_GLOBAL)) abort();'
            lines = [plugin] * program.has_plugin + lines + ["return 0;"]
        parts.append(signature(function) + " {\n" + "".join(f"    {line}\n" for line in lines) + "}")
    return "\n".join(parts) + "\n"


def build(program: Program, folder: Path, sdk: Path) -> None:
    """Makes `folder/program` and its libraries."""
    linked = program.module_count - program.has_plugin
    for module in reversed(range(program.module_count)):
        (folder / f"part{module}.c").write_text(source(program, module))
        command = [
            program.compiler,
            program.optimisation,
            program.symbols,
            "-w",
            "-pthread",
            "-ffunction-sections",
        ]
        command += [f"part{module}.c", "-o", file_of(module), f"-I{sdk}/include", *program.linker]
        command += ["-shared", "-fPIC"] if module else []
        command += [f"-L{sdk}/lib", f"-Wl,-rpath,{sdk}/lib:{folder}", "-Wl,--as-needed", "-lmemline"]
        command += ["-L.", "-Wl,--no-as-needed", *(f"-lpart{later}" for later in range(module + 1, linked))]
        command += LIBRARIES.get(program.allocator, []) if module == program.hidden_module else []
        subprocess.run([*command, "-ldl"], cwd=folder, check=True)
