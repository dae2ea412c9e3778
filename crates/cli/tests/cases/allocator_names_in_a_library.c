// case: Only a library calls jemalloc's mallocx.
// build: -Wl,--no-as-needed -L. -Wl,-rpath,$ORIGIN -lbypass -ljemalloc
// plugin: libbypass.so -DLIBRARY -ljemalloc
// exit: 0
// expect: bypass allocations=1 allocated_bytes=100 leaked_bytes=100
#ifdef LIBRARY
#include <jemalloc/jemalloc.h>
void *bypass(void) { void *volatile block = mallocx(100, 0); return block; }
#else
void *bypass(void);
int main(void) { return !bypass(); }
#endif
