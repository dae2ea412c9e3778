// Runs threads on stacks that share one mapping, with guards that do not split it, as glibc makes them from 2.42.
// With an argument the second thread overflows its stack.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include "../cases/keep.h"

#define GUARD_INSTALL 102
#define SIZE (256L << 10)

KEEP int descend(long depth) {
    volatile char frame[1000];
    frame[0] = depth ? descend(depth - 1) + 1 : 1;
    return frame[0];
}

static void *work(void *depth) { return pthread_setname_np(pthread_self(), depth == (void *)20 ? "lower" : "upper"), descend((long)depth), NULL; }

int main(int argc, char **argv) {
    long page = getpagesize();
    char *both = mmap(NULL, 2 * (page + SIZE), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    for (int i = 0; i < 2; i++) {
        char *guard = both + i * (page + SIZE);
        // As glibc does on a kernel before 6.13.
        if (madvise(guard, page, GUARD_INSTALL) && (errno != EINVAL || mprotect(guard, page, PROT_NONE))) return 2;
        // What glibc 2.43 leaves below a new thread's first frame.
        memset(guard + page + SIZE - 7000, 1, 2000);
        pthread_attr_t attributes;
        pthread_t thread;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, guard + page, SIZE);
        if (pthread_create(&thread, &attributes, work, (void *)(i ? argc > 1 ? 1000L : 100L : 20L)) || pthread_join(thread, NULL)) return 3;
    }
}
