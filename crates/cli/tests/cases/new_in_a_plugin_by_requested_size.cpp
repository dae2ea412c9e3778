// case: A program with no C++ runtime loads a C++ plugin. Its blocks count as they were asked for, not as the runtime rounds them.
// build: -x none -Wl,--as-needed
// plugin: plugin.so -DPLUGIN
// exit: 0
// expect: site_empty allocations=0 allocated_bytes=0 leaked_bytes=0
// expect: site_aligned allocations=1 allocated_bytes=100 leaked_bytes=100
// expect: site_freed allocations=1 allocated_bytes=30 leaked_bytes=0
#include <dlfcn.h>
#include "keep.h"

#ifdef PLUGIN
#include <new>
KEEP void *site_empty() { void *volatile p = operator new(0); return p; }
KEEP void *site_aligned() { void *volatile p = operator new(100, std::align_val_t(4096)); return p; }
KEEP void site_freed() { void *volatile p = operator new(30); operator delete(p); }
KEEP int run() { return site_freed(), !site_empty() || (unsigned long)site_aligned() % 4096; }
#else
int main() { return ((int (*)())dlsym(dlopen("./plugin.so", RTLD_NOW), "run"))(); }
#endif
