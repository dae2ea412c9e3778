/* Ways to use stack that are easy to miss, none of them unknowable. Each entry takes 0 to 7. */

#include "frame.h"

long in_library(long n);
long chosen_in_library(long n);

KEPT static long small(long n) { FRAME(200); return n + frame[0]; }
KEPT static long large(long n) { FRAME(3000); return n + frame[0]; }

KEPT long red_zone(long n) {
    volatile long slots[12];
    for (int i = 0; i < 12; i++) slots[i] = n;
    return slots[n];
}

KEPT long chain(long n) { FRAME(500); return AFTER(small(n) + large(n)); }

KEPT long tail_call(long n) { return large(n + small(n)); }

KEPT static long ten(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j) {
    return large(a + b + c + d + e) + f + g + h + i + j;
}
KEPT long pushed_arguments(long n) { return ten(n, 1, 2, 3, 4, 5, 6, 7, 8, 9) + 1; }

#ifdef __aarch64__
enum { WORDS = 4 }; /* More would be copied by memcpy. */
#else
enum { WORDS = 90 };
#endif
struct block { long words[WORDS]; };
KEPT static long by_value(struct block block) { return large(block.words[0]) + block.words[WORDS - 1]; }
KEPT long copied_argument(long n) {
    static struct block block;
    block.words[0] = n;
    return by_value(block) + 1;
}

KEPT __attribute__((cold)) static long rarely(long a, long b, long c, long d, long e, long f, long g, long h) {
    return large(a + b + c + d) + e + f + g + h;
}
KEPT long cold_part(long n) {
    FRAME(100);
    if (n == 5) n = rarely(n, 1, 2, 3, 4, 5, 6, 7);
    return AFTER(small(n));
}

KEPT __attribute__((noreturn)) static void leave(long a, long b, long c, long d, long e, long f, long g, long h) {
    large(a + b + c + d + e + f + g + h);
#ifdef __aarch64__
    for (;;) __asm__ volatile("mov x8, 94\n mov x0, 0\n svc 0");
#else
    for (;;) __asm__ volatile("syscall" : : "a"(231), "D"(0));
#endif
}
KEPT long never_returns(long n) {
    for (long i = 0; i < n; i++)
        if (small(i) == 4) leave(n, 1, 2, 3, 4, 5, 6, 7);
    return n;
}

/* With optimisation this has no frame at its jump, which therefore looks like a tail call. */
KEPT long jump_table(long n) {
    switch (n) {
    case 0: return small(3);
    case 1: return small(n * 7) + 1;
    case 2: return red_zone(n) - 2;
    case 3: return red_zone(5);
    case 4: return small(n) * 3;
    case 6: return large(n) + 4;
    default: return 0;
    }
}

KEPT long cold_case(long n) {
    FRAME(100);
    switch (n) {
    case 0: return AFTER(small(3));
    case 1: return AFTER(small(n * 7) + 1);
    case 2: return AFTER(red_zone(n) - 2);
    case 3: return AFTER(red_zone(5));
    case 4: return AFTER(small(n) * 3);
    case 6: return AFTER(rarely(n, 1, 2, 3, 4, 5, 6, 7));
    default: return 0;
    }
}

KEPT long computed_goto(long n) {
    static const void *const labels[] = {&&shallow, &&deep};
    goto *labels[n & 1];
shallow:
    return small(n) + 1;
deep:
    return large(n) + 2;
}

KEPT long realigned(long n) {
    volatile char aligned[100] __attribute__((aligned(64)));
    aligned[0] = 0;
    __asm__ volatile("" : : "r"(aligned) : "memory");
    return ten(n, 1, 2, 3, 4, 5, 6, 7, 8, 9) + aligned[0];
}

KEPT long many_pages(long n) { FRAME(70000); return AFTER(small(n)); }

/* The unwind rules know nothing of these pushes. */
KEPT long inline_assembly(long n) {
    n = small(n);
#ifdef __aarch64__
    __asm__ volatile("sub sp, sp, 992\n str xzr, [sp, -16]!\n add sp, sp, 1008" : : : "memory");
#else
    __asm__ volatile("sub $1000, %%rsp\n push $0\n add $1008, %%rsp" : : : "memory", "cc");
#endif
    return n + 1;
}

static volatile int prefers_large = 1;
static long (*choose(void))(long) { return prefers_large ? large : small; }
long chosen(long n) __attribute__((ifunc("choose")));
KEPT long ifunc(long n) { return chosen(n) + 1; }

KEPT long library_call(long n) { FRAME(100); return AFTER(in_library(n)); }
KEPT long library_tail_call(long n) { return in_library(n + 1); }
KEPT long library_ifunc(long n) { return chosen_in_library(n) + 1; }

/* The callee is so small that the dynamic loader goes deeper. */
long tiny_in_library(long n);
KEPT long first_call(long n) { return tiny_in_library(n) + 1; }

#define ENTRY(name) {#name, name}
const struct { const char *name; long (*function)(long); } entries[] = {
    ENTRY(red_zone), ENTRY(chain), ENTRY(tail_call), ENTRY(pushed_arguments), ENTRY(copied_argument),
    ENTRY(cold_part), ENTRY(never_returns), ENTRY(jump_table), ENTRY(cold_case), ENTRY(computed_goto),
    ENTRY(realigned), ENTRY(many_pages), ENTRY(inline_assembly), ENTRY(ifunc), ENTRY(library_call),
    ENTRY(library_tail_call), ENTRY(library_ifunc), ENTRY(first_call), {0, 0},
};
