/* One function for each thing that machine code cannot tell. */

#include "frame.h"

long outside(long n);

KEPT static long on_small(long n) { FRAME(200); return n + frame[0]; }
KEPT static long on_large(long n) { FRAME(3000); return n + frame[0]; }

KEPT long recursive(long n) { FRAME(100); return n ? AFTER(recursive(n - 1)) : AFTER(on_large(n)); }

KEPT static long pong(long n);
KEPT static long ping(long n) { FRAME(100); return AFTER(pong(n)); }
KEPT static long pong(long n) { FRAME(400); return n ? AFTER(ping(n - 1)) : 0; }
KEPT long mutual(long n) { return ping(n) + 1; }

KEPT static long odd(long n);
KEPT static long even(long n) { return n ? odd(n - 1) : on_large(n); }
KEPT static long odd(long n) { return n ? even(n - 1) : 0; }
KEPT long tail_cycle(long n) { return odd(n) + 1; }

long (*handlers[])(long) = {on_small, on_large};
KEPT long indirect(long n) { FRAME(100); return AFTER(handlers[n](n)); }
KEPT long indirect_tail(long n) { return handlers[n](n); }

KEPT long variable_array(long n) {
    volatile char array[n];
    array[0] = 0;
    return on_small(n) + array[0];
}

KEPT long alloca_in_loop(long n) {
    for (long i = 0; i < n; i++) on_small((long)__builtin_alloca(64));
    return n;
}

KEPT long external(long n) { FRAME(100); return AFTER(outside(n)); }

KEPT long everything(long n) { return recursive(n) + indirect(n) + variable_array(n) + external(n); }
