// case: The program calls jemalloc's mallocx, which is no part of the malloc family.
// build: -ljemalloc
// exit: 0
// expect: main allocations=1 allocated_bytes=100 leaked_bytes=100
#include <jemalloc/jemalloc.h>

int main(void) { return !mallocx(100, 0); }
