/* Runs each entry of shapes.c on a painted stack, and prints the most that it wrote below its caller. */

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK_BYTES = 256 * 1024, PAINT = 0xa5, ARGUMENTS = 8 };

struct entry {
    const char *name;
    long (*function)(long);
};

extern const struct entry entries[];

void call_on_stack(long argument, long (*function)(long), void *top);
__asm__(".text\n"
        "call_on_stack:\n"
#ifdef __aarch64__
        "  stp x19, x30, [sp, -16]!\n  mov x19, sp\n  mov sp, x2\n  blr x1\n"
        "  mov sp, x19\n  ldp x19, x30, [sp], 16\n  ret\n"
#else
        "  push %rbx\n  mov %rsp, %rbx\n  mov %rdx, %rsp\n  call *%rsi\n  mov %rbx, %rsp\n  pop %rbx\n  ret\n"
#endif
);

int main(void) {
    unsigned char *stack = mmap(0, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (const struct entry *entry = entries; entry->name; entry++) {
        long most = 0;
        /* Each alignment of the top matters to a frame that realigns itself. */
        for (int run = 0; run < ARGUMENTS * 4; run++) {
            unsigned char *top = stack + STACK_BYTES - 16 * (run % 4), *lowest = stack;
            memset(stack, PAINT, STACK_BYTES);
            /* In a child, an entry is free to exit, and finds the PLT still unbound. */
            if (fork() == 0) {
                call_on_stack(run / 4, entry->function, top);
                _exit(0);
            }
            int status;
            if (wait(&status) < 0 || status != 0) return 1;
            while (*lowest == PAINT) lowest++;
            if (top - lowest > most) most = top - lowest;
        }
        printf("%s %ld\n", entry->name, most);
    }
    return 0;
}
