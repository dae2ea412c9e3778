// Leaks 50,000 bytes at each of 300 calls through three pieces of generated code, and names two of them in perf's map file.
// It prints that file's path. Then it ends, or with an argument waits to be killed.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Each calls its first argument, with the later ones moved up.
#ifdef __aarch64__
#define SHIFT 0xaa0003e9, 0xaa0103e0, 0xaa0203e1, 0xaa0303e2, /* blr x9 */ 0xd63f0120
// stp x29, x30, [sp, -16]!; mov x29, sp; ...; nop; ldp x29, x30, [sp], 16; ret
static const uint32_t method[] = {0xa9bf7bfd, 0x910003fd, SHIFT, 0xd503201f, 0xa8c17bfd, 0xd65f03c0};
static const uint32_t trampoline[] = {0xa9bf7bfd, SHIFT, 0xa8c17bfd, 0xd65f03c0};
#else
#define SHIFT 0x48, 0x89, 0xf8, 0x48, 0x89, 0xf7, 0x48, 0x89, 0xd6, 0x48, 0x89, 0xca, /* call rax */ 0xff, 0xd0
// push rbp; mov rbp, rsp; sub rsp, 32; ...; leave; ret
static const uint8_t method[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x20, SHIFT, 0xc9, 0xc3};
// As CPython 3.12's, it keeps no frame pointer: sub rsp, 8; ...; add rsp, 8; ret
static const uint8_t trampoline[] = {0x48, 0x83, 0xec, 0x08, SHIFT, 0x48, 0x83, 0xc4, 0x08, 0xc3};
#endif

void *volatile kept;

__attribute__((noipa)) void native(void) { kept = malloc(50000); }
__attribute__((noipa)) void unrelated(void) { kept = malloc(7); }

int main(int count, char **arguments) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
    memcpy(code, method, sizeof method), memcpy(code + 64, method, sizeof method);
    memcpy(code + 128, trampoline, sizeof trampoline);
    __builtin___clear_cache(code, code + 4096);
    if (mprotect(code, 4096, PROT_READ | PROT_EXEC)) return 1;

    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 40 Script.run \033[31m\n%lx 40 py::load\n", (unsigned long)code, (unsigned long)code + 128);
    fclose(map);
    for (int i = 0; i < 300; i++) ((void (*)(void *, void *, void *))code)(code + 64, code + 128, native);
    unrelated();
    puts(path), fflush(stdout);
    if (count > 1) pause();
}
