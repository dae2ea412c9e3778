// case: A program with no C++ runtime loads a plugin that brings tcmalloc's operator new with it.
// build: -Wl,--as-needed
// plugin: bringer.so -DPLUGIN -Wl,--no-as-needed -ltcmalloc_minimal
// exit: 0
// expect: make allocations=1 allocated_bytes=1000 leaked_bytes=1000
#include <dlfcn.h>

#ifdef PLUGIN
extern "C" void *make() { void *volatile block = new char[1000]; return block; }
#else
int main() { return !((void *(*)())dlsym(dlopen("./bringer.so", RTLD_NOW), "make"))(); }
#endif
