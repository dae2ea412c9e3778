// Programs whose memory, or whose quiet, shows what memline adds:
//   footprint heap BYTES SIZE KEPT   BYTES in blocks of SIZE, or of mixed sizes for 0; then one in KEPT stays, or none for 0
//   footprint threads COUNT          threads that each hold one block
//   footprint idle COUNT SECONDS     sleeping processes
//   footprint steady SECONDS         a heap of 100 MB, beside which blocks come and go
// The first two print their RSS, their address space, their live blocks and the bytes of those.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

struct block { struct block *next; long size; };

static void *volatile kept;
static pthread_barrier_t barrier;

static int report(long blocks, long bytes) {
    long size, resident, page = sysconf(_SC_PAGESIZE);
    if (fscanf(fopen("/proc/self/statm", "r"), "%ld %ld", &size, &resident) != 2) return 1;
    return printf("%ld %ld %ld %ld\n", resident * page, size * page, blocks, bytes) < 0;
}

static int heap(long total, long size, long one_in) {
    struct block *first = NULL, **end = &first;
    long blocks = 0, bytes = 0;
    while (bytes < total) {
        // Mixed sizes lie between 16 bytes and 32 KiB, and each doubling has as many bytes as the next.
        long next = size ?: 16L << __builtin_ctzl(random() | 1 << 10);
        if (!size) next += random() % next;
        *end = memset(malloc(next), 0, next);
        (*end)->size = next, end = &(*end)->next, blocks++, bytes += next;
    }
    long number = 0;
    for (struct block *block = first, *next; block; block = next) {
        next = block->next;
        if (!one_in || number++ % one_in) blocks--, bytes -= block->size, free(block);
    }
    return report(blocks, bytes);
}

static void *hold(void *unused) {
    kept = malloc(1000);
    pthread_barrier_wait(&barrier);
    for (;;) pause();
    return unused;
}

static int threads(long count) {
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, count + 1);
    for (long i = 0; i < count; i++)
        if (pthread_create(&thread, NULL, hold, NULL)) return 1;
    pthread_barrier_wait(&barrier);
    return report(count, count * 1000);
}

static int idle(long count, long seconds) {
    while (count--)
        if (fork() == 0) return free(kept = malloc(100)), sleep(seconds);
    while (wait(NULL) > 0) {}
    return 0;
}

static int steady(long seconds) {
    for (int i = 0; i < 200000; i++) kept = memset(malloc(500), 1, 500);
    for (time_t end = time(NULL) + seconds; time(NULL) <= end;) free(kept = malloc(100));
    return 0;
}

int main(int count, char **words) {
    if (count == 5 && !strcmp(words[1], "heap")) return heap(atol(words[2]), atol(words[3]), atol(words[4]));
    if (count == 3 && !strcmp(words[1], "threads")) return threads(atol(words[2]));
    if (count == 4 && !strcmp(words[1], "idle")) return idle(atol(words[2]), atol(words[3]));
    if (count == 3 && !strcmp(words[1], "steady")) return steady(atol(words[2]));
    return 2;
}
