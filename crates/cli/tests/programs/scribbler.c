// Overwrites its own live file: 256 bytes at the offset in its argument, or with `seed N`, a few words at random.
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

void memline_region_begin(const char *) __attribute__((weak));
void memline_region_end(const char *) __attribute__((weak));
void memline_arena_create(const void *, const char *) __attribute__((weak));
void memline_arena_alloc(const void *, const void *, size_t) __attribute__((weak));

static void *volatile kept;

// Gives the file a chunk of every sort.
static void *fill(void *arena) {
    memline_region_begin("outer");
    memline_region_begin("inner");
    kept = malloc(100), kept = malloc(1 << 20), kept = malloc((size_t)1 << 60);
    kept = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    memline_region_end("inner");
    memline_arena_create(arena, "pool");
    memline_arena_alloc(arena, kept, 64);
    return 0;
}

static void scribble(uint64_t *words, size_t count, unsigned seed) {
    static const uint64_t EDGES[] = {0, 1, 7, 4096, UINT32_MAX, INT64_MAX, (uint64_t)INT64_MAX + 1, UINT64_MAX};
    srandom(seed);
    for (int left = 1 + random() % 12; left > 0;) {
        size_t index = random() % count;
        // Most of a file is empty, and nothing reads that.
        if (!words[index] && (index > 128 || random() % 4)) continue;
        uint64_t choices[] = {EDGES[random() % 8], words[index] + 1, words[index] ^ (uint64_t)1 << random() % 64};
        words[index] = choices[random() % 3];
        left--;
    }
}

int main(int argc, char **argv) {
    if (argc > 2) {
        pthread_t other;
        pthread_create(&other, 0, fill, &other);
        pthread_join(other, 0);
        fill(argv);
    }
    char line[512], *start;
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        if (strstr(line, "memline-live-") && strstr(line, " rw-s ") && sscanf(line, "%p", (void **)&start) == 1) {
            if (argc == 2) {
                memset(start + atoi(argv[1]), 0xa5, 256);
                _exit(0);
            }
            scribble((uint64_t *)start, 64 * 4096 / 8, atoi(argv[2]));
            // The sampler gets a look, and the recorder none: what it makes of its own damaged state is not at issue.
            nanosleep(&(struct timespec){0, 25000000}, 0);
            raise(SIGKILL);
        }
    return 1;
}
