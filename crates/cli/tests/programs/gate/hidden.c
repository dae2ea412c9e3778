// Holds as many MB as its argument says in the allocator that ALLOCATE names, and leaks 1000 bytes of malloc's.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

void *mallocx(size_t, int), *mi_malloc(size_t), *tc_malloc(size_t), *scalable_malloc(size_t), *__libc_malloc(size_t);
void hold(int megabytes);

#ifdef ALLOCATE
#define jemalloc(size) mallocx(size, 0)
#define pool(size) mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)

// The system call itself, as Rust's rustix makes it.
static void *raw(long size) {
#ifdef __x86_64__
    register long flags __asm__("r10") = MAP_PRIVATE | MAP_ANONYMOUS, file __asm__("r8") = -1, offset __asm__("r9") = 0;
    long result = SYS_mmap;
    __asm__ volatile("syscall" : "+a"(result) : "D"(0L), "S"(size), "d"(3L), "r"(flags), "r"(file), "r"(offset) : "rcx", "r11");
#else
    register long result __asm__("x0") = 0, length __asm__("x1") = size, access __asm__("x2") = 3;
    register long flags __asm__("x3") = MAP_PRIVATE | MAP_ANONYMOUS, file __asm__("x4") = -1, offset __asm__("x5") = 0;
    register long number __asm__("x8") = SYS_mmap;
    __asm__ volatile("svc 0" : "+r"(result) : "r"(length), "r"(access), "r"(flags), "r"(file), "r"(offset), "r"(number));
#endif
    return (void *)result;
}

void hold(int megabytes) {
    for (int i = 0; i < megabytes; i++) memset(ALLOCATE(1000000), 1, 1000000);
}
#endif

#ifndef LIBRARY
void *volatile kept;

int main(int count, char **arguments) {
    kept = malloc(1000);
    if (count > 2) {
        hold(1);
        if (fork()) return wait(NULL) < 0;
    }
    hold(atoi(arguments[1]));
}
#endif
