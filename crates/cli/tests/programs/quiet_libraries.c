// Loads a library, forks, and loads another in the child. None of them is ever on a stack.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef LIBRARY
int quiet(void) { return 0; }
#else
int main(void) {
    if (!dlopen("./libopened.so", RTLD_NOW)) return 1;
    if (fork() == 0) _exit(!dlopen("./libchilds.so", RTLD_NOW));
    wait(NULL);
}
#endif
