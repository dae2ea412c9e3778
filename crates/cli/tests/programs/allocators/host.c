// Keeps glibc's heap busy, and then opens each library that it is given and calls its `exercise`.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **paths) {
    static void *volatile blocks[20000];
    for (int i = 0; i < 20000; i++) blocks[i] = malloc(24);
    for (int i = 1; i < count; i++) {
        void *library = dlopen(paths[i], RTLD_NOW);
        if (!library) return puts(dlerror()), 1;
        ((void (*)(void))dlsym(library, "exercise"))();
    }
    for (int i = 0; i < 20000; i++) free(blocks[i]);
}
