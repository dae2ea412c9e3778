/* Each way to leave a stack by a tail call. Every block has its own power of two, so a sum tells its blocks. */
#include <pthread.h>
#include <stdlib.h>

#define FUNCTION __attribute__((noinline))

void *volatile kept;
volatile int yes = 1, no;

void *library_entry(size_t size);

FUNCTION void *build(size_t size) { return kept = malloc(size); }
FUNCTION void *second(size_t size) { return build(size + no); }
FUNCTION void *first(size_t size) { return second(size + no); }

FUNCTION void *wrapper(size_t size) { return malloc(size + no); }

static inline __attribute__((always_inline)) void *inlined(size_t size) { return build(size + no); }
FUNCTION void *host(size_t size) { return inlined(size - no); }

FUNCTION void *to_library(size_t size) { return library_entry(size + no); }
FUNCTION void *from_library(size_t size) { return kept = calloc(size, 1); }

/* Nothing tells which of two ways was taken. */
FUNCTION void *left(size_t size) { return build(size ^ no); }
FUNCTION void *right(size_t size) { return build(size | no); }
FUNCTION void *fork_in_the_road(size_t size) { return yes ? left(size) : right(size); }

FUNCTION void *odd(size_t size, int count);
FUNCTION void *even(size_t size, int count) { return count ? odd(size, count - 1) : (kept = malloc(size)); }
FUNCTION void *odd(size_t size, int count) { return even(size, count - 1 + no); }

__attribute__((cold)) FUNCTION void complain(void) { kept = NULL; }
FUNCTION void *rarely(size_t size) {
    if (yes) {
        complain();
        kept = malloc(size);
        complain();
    }
    return kept;
}

FUNCTION void *worker(void *size) { return first((size_t)size); }

int main(void) {
    kept = first(1 << 10);
    kept = wrapper(1 << 11);
    kept = host(1 << 12);
    kept = to_library(1 << 13);
    kept = fork_in_the_road(1 << 14);
    kept = even(1 << 15, 4);
    kept = rarely(1 << 16);
    kept = build(1 << 17);
    pthread_t thread;
    return pthread_create(&thread, NULL, worker, (void *)(1 << 18)) || pthread_join(thread, NULL);
}
