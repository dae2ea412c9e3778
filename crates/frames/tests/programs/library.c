/* The callees of shapes.c that can be put in a shared library. */

#include "frame.h"

KEPT static long shallow(long n) { FRAME(200); return n + frame[0]; }
KEPT static long deep(long n) { FRAME(9000); return n + frame[0]; }

KEPT long in_library(long n) { FRAME(700); return AFTER(deep(n)); }
KEPT long tiny_in_library(long n) { return n; }

static volatile int prefers_deep = 1;
static long (*choose(void))(long) { return prefers_deep ? deep : shallow; }
long chosen_in_library(long n) __attribute__((ifunc("choose")));
