// Threads that each allocate once from the same distinct call stacks:
// sites SITES THREADS keep|free ordered|scattered.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static long sites;
static int levels, keeps, is_scattered;
static pthread_barrier_t all_done;

// The bits of `path` choose between two calls at each level. In order, a stack differs from the one before in
// its innermost frames. Scattered, it differs in its outermost ones.
__attribute__((noipa)) static void descend(long path, int depth) {
    if (depth == 0) {
        void *volatile block = malloc(16);
        if (!keeps) free(block);
    } else if (path >> (is_scattered ? levels - depth : depth - 1) & 1) {
        descend(path, depth - 1);
        __asm__ volatile("# one");
    } else {
        descend(path, depth - 1);
        __asm__ volatile("# zero");
    }
}

// No thread ends before the others are done, so none can take over another's state in the profiler.
static void *work(void *unused) {
    for (long path = 0; path < sites; path++) descend(path, levels);
    pthread_barrier_wait(&all_done);
    return unused;
}

int main(int count, char **words) {
    if (count != 5) return 2;
    int thread_count = atoi(words[2]);
    sites = atol(words[1]);
    keeps = !strcmp(words[3], "keep");
    is_scattered = !strcmp(words[4], "scattered");
    while (1L << levels < sites) levels++;
    pthread_t threads[thread_count];
    pthread_barrier_init(&all_done, NULL, thread_count);
    for (int i = 0; i < thread_count; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < thread_count; i++) pthread_join(threads[i], NULL);
}
