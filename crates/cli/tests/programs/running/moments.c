// Each argument names one way to use memory over time.
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MiB (1ul << 20)
#define OWN __attribute__((noipa))
#define SITE(name) OWN static void *name(size_t size) { void *volatile block = malloc(size); return block; }
SITE(site_table) SITE(site_leak) SITE(site_leaf) SITE(site_spike) SITE(site_reserve) SITE(site_fill) SITE(site_pin) SITE(site_large)

double grid[6 * MiB], sparse_grid[6 * MiB], unused_grid[6 * MiB];
static volatile int sink;

// Each of the 2^depth values of `path` has a stack of its own.
OWN static void left(int depth, int path, size_t size), right(int depth, int path, size_t size);
#define FORK(depth, path, size) (depth ? (path & 1 ? left : right)(depth - 1, path >> 1, size) : (void)site_leaf(size), sink++)
static void left(int depth, int path, size_t size) { FORK(depth, path, size); }
static void right(int depth, int path, size_t size) { FORK(depth, path, size); }
OWN static void many(int path, size_t size) { left(10, path, size), sink++; }
OWN static void others(int path, size_t size) { right(10, path, size), sink++; }
OWN static void tables(int depth) { site_table(4 * MiB), depth ? tables(depth - 1) : (void)0, sink++; }

int main(int count, char **words) {
    if (!strcmp(words[1], "slow")) {
        // 1,024 small sites and 30 large ones stay as they are, and one leaks 2,000 KiB.
        for (int path = 0; path < 1024; path++) many(path, 1000);
        tables(29);
        for (int step = 0; step < 500; step++) site_leak(4096), usleep(4000);
    } else if (!strcmp(words[1], "diffuse")) {
        // Each of 1,024 sites gets one block.
        for (int path = 0; path < 1024; path++) others(path, 1000);
        for (int path = 0; path < 1024; path++) many(path, 20000), usleep(2000);
    } else if (!strcmp(words[1], "owner")) {
        // Each of 64 sites of one line gets one block.
        for (int path = 0; path < 64; path++) many(path, 20000), usleep(30000);
    } else if (!strcmp(words[1], "stretch")) {
        site_table(3 * MiB), usleep(700000);
        void *spike = site_spike(50 * MiB);
        usleep(400000), free(spike), site_leak(2 * MiB), usleep(700000);
    } else if (!strcmp(words[1], "untouched")) {
        site_reserve(2048 * MiB), memset(site_fill(100 * MiB), 1, 100 * MiB), sleep(1);
    } else if (!strcmp(words[1], "fragmented")) {
        static void *large[25000];
        for (int index = 0; index < 25000; index++) large[index] = memset(site_large(4000), 1, 4000), site_pin(32);
        usleep(600000);
        for (int index = 0; index < 25000; index++) free(large[index]);
        sleep(2);
    } else if (!strcmp(words[1], "lazy")) {
        void *pages = mmap(NULL, 100 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(memset(pages, 1, 100 * MiB), 100 * MiB, MADV_FREE), usleep(1500000);
    } else if (!strcmp(words[1], "static")) {
        // Every fourth page of the second array is written.
        prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
        for (size_t index = 0; index < 6 * MiB; index += sysconf(_SC_PAGESIZE) / 2) sparse_grid[index] = 1;
        memset(grid, 1, sizeof grid), sink = unused_grid[sink], sleep(1);
    } else if (!strcmp(words[1], "forked")) {
        char *block = memset(site_fill(60 * MiB), 1, 60 * MiB);
        if (fork()) return wait(NULL) < 0;
        memset(block, 2, 20 * MiB), sink = block[sink];
        // Copying leaves RSS as it is, so a ledger from the middle of it would stand. Growth brings a new one.
        block = memset(site_fill(40 * MiB), 3, 40 * MiB), sink = block[sink], sleep(1);
    }
}
