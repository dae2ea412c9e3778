// The scenarios of heap_trace's tests, and those of its defects. Each leaves one trace in the log.
#include "check.h"
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

static volatile size_t too_much = SIZE_MAX;
static pthread_barrier_t barrier;
static void *_Atomic handed;

static void *by_name(const char *name, size_t size) {
    void *block = NULL;
    if (!strcmp(name, "malloc")) return malloc(size);
    if (!strcmp(name, "valloc")) return valloc(size);
    if (!strcmp(name, "aligned_alloc")) return aligned_alloc(4, size);
    if (!strcmp(name, "memalign")) return memalign(64, size);
    if (!strcmp(name, "calloc")) return calloc(size, size == too_much ? 1 : 4);
    return posix_memalign(&block, 8, size) == 0 ? block : NULL;
}

static memline_trace_figures figures(memline_kind kind) {
    memline_trace_figures read;
    CHECK(memline_trace_read(kind, &read, sizeof read) == 0);
    return read;
}

static void *hundred_blocks(void *unused) {
    void *blocks[100];
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < 100; i++) blocks[i] = malloc(1024);
    for (int i = 0; i < 100; i++) free(blocks[i]);
    pthread_barrier_wait(&barrier);
    return unused;
}

// Blocks cross threads, so an address is often given out again just as it is freed.
static void *exchange_blocks(void *unused) {
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < 50000; i++) free(__atomic_exchange_n(&handed, realloc(malloc(2000), 3000), __ATOMIC_SEQ_CST));
    pthread_barrier_wait(&barrier);
    return unused;
}

static void trace_threads(void *(*routine)(void *)) {
    pthread_t threads[5];
    pthread_barrier_init(&barrier, NULL, 6);
    for (int i = 0; i < 5; i++) pthread_create(&threads[i], NULL, routine, NULL);
    memline_trace_start();
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    free(handed);
    memline_trace_stop();
}

int main(int argc, char **argv) {
    int found = 0;
    CHECK(argc > 1 && memline_trace_stop() == 0);
    void *before = malloc(128), *block;
    SCENARIO("two") by_name(argv[2], 1024);
    CHECK(memline_trace_start() == 0);

    SCENARIO("two") CHECK(by_name(argv[2], 128) && by_name(argv[2], 64));
    SCENARIO("refused") CHECK(!by_name(argv[2], too_much));
    SCENARIO("zeroed") {
        block = calloc(128, 4);
        CHECK(memcmp(block, (char[512]){0}, 512) == 0);
    }
    SCENARIO("empty") {
        CHECK((block = malloc(0)));
        free(block);
        CHECK((block = realloc(NULL, 0)));
        free(block);
    }
    SCENARIO("freed") {
        void *first = malloc(128), *second = malloc(64);
        free(first), free(second);
    }
    SCENARIO("resized") {
        char expected[64];
        block = memset(malloc(1024), 7, 1024);
        block = realloc(realloc(block, 64), 128);
        CHECK(memcmp(block, memset(expected, 7, 64), 64) == 0);
    }
    SCENARIO("resized_from_null") CHECK(realloc(NULL, 1024));
    SCENARIO("earlier_block_resized_to_nothing") CHECK(!realloc(before, too_much) && !realloc(before, 0));
    SCENARIO("earlier_block_resized") CHECK(realloc(before, 500));
    SCENARIO("resized_to_nothing") CHECK(!realloc(malloc(300), 0));
    SCENARIO("kept_by_a_failed_resize") {
        CHECK(!realloc(block = malloc(300), too_much));
        free(block);
    }
    SCENARIO("one_at_a_time") free(malloc(347)), free(malloc(568));
    SCENARIO("threads") trace_threads(hundred_blocks);
    SCENARIO("addresses_reused") trace_threads(exchange_blocks);
    SCENARIO("idle") {
        struct stat status;
        FILE *log = fopen(getenv("HEAP_TRACE_LOG"), "w");
        fwrite((char[256]){1}, 256, 1, log), fclose(log);
        CHECK(memline_trace_start() == 0 && stat(getenv("HEAP_TRACE_LOG"), &status) == 0 && status.st_size == 0);
    }
    SCENARIO("restarted") {
        for (int size = 1; size <= 1000; size++) {
            block = malloc(100000 * (size % 2) + size);
            CHECK(figures(MEMLINE_HEAP).running && memline_trace_stop() == 0 && !figures(MEMLINE_HEAP).running);
            if (size % 3 == 0) free(block);
            CHECK(memline_trace_start() == 0);
            if (size % 3 != 0) free(block);
            CHECK(figures(MEMLINE_HEAP).allocated_bytes == 0 && figures(MEMLINE_HEAP).frees == 0);
        }
        free(malloc(40));
    }
    SCENARIO("read") {
        char *pages = mmap(NULL, 3 * 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        munmap(pages, 4096), free(malloc(70)), block = malloc(30);
        memline_trace_figures heap = figures(MEMLINE_HEAP), mapped = figures(MEMLINE_MAPPED);
        CHECK(heap.allocations == 2 && heap.frees == 1 && heap.live_bytes == 30 && heap.complete);
        CHECK(mapped.peak_bytes == 3 * 4096 && mapped.freed_bytes == 4096 && mapped.frees == 0);
        uint64_t shorter[2] = {9, 9};
        CHECK(memline_trace_read(MEMLINE_HEAP, (void *)shorter, 8) == 0 && shorter[0] == 2 && shorter[1] == 9);
        CHECK(memline_trace_read(99, &heap, sizeof heap) == EINVAL && memline_trace_read(0, NULL, 8) == EINVAL);
    }
    SCENARIO("moved_away") CHECK(malloc(10) && chdir("/") == 0 && close_range(3, ~0u, 0) == 0);
    SCENARIO("forked") {
        block = malloc(10);
        if (fork() == 0) exit(!malloc(999));
        wait(NULL);
    }
    SCENARIO("left_running") return !malloc(77);

    CHECK(found && memline_trace_stop() == 0);
    return !malloc(12345);
}
