// As nginx does, writes a title over its arguments and then forks a worker. As a library, it does so in its
// constructor, before any allocation.
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef LIBRARY
__attribute__((constructor)) static void retitle(int, char **arguments) { strcpy(arguments[0], "early title"); }
#else
int main(int, char **arguments) {
    strcpy(arguments[0], "master /etc/n.conf");
    if (fork() == 0) _exit(!malloc(100));
    wait(NULL);
}
#endif
