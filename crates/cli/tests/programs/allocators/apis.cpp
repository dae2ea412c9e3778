// Calls one allocator by its own names: -DJEMALLOC, -DMIMALLOC, -DTCMALLOC or -DTBB. With -DLIBRARY it has no main.
// Whichever it is, the functions below have these figures:
//                  allocations  bytes    live bytes
//   plain          3            600      300
//   aligned        2            3,000    2,000
//   resized        3            110,500  100,000
//   tiny           100,000      800,000  0
//   lose           1            777      777, which are lost
//   on_threads     40,000       1,920,000  0
//   special        see there
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <new>

#if defined(JEMALLOC)
#include <jemalloc/jemalloc.h>
#define ALLOCATE(size) mallocx(size, 0)
#define ALIGNED(size) mallocx(size, MALLOCX_ALIGN(512))
#define ZEROED(count, size) mallocx(count * size, MALLOCX_ZERO)
#define RESIZE(block, size) rallocx(block, size, 0)
#define FREE(block, size) sdallocx(block, size, 0)
#define FREE_ALIGNED(block) dallocx(block, 0)
#elif defined(MIMALLOC)
#include <mimalloc.h>
#define ALLOCATE mi_malloc
#define ALIGNED(size) mi_malloc_aligned(size, 512)
#define ZEROED mi_calloc
#define RESIZE mi_realloc
#define FREE mi_free_size
#define FREE_ALIGNED mi_free
#elif defined(TCMALLOC)
#include <gperftools/tcmalloc.h>
#define ALLOCATE tc_malloc
#define ALIGNED(size) tc_memalign(512, size)
#define ZEROED tc_calloc
#define RESIZE tc_realloc
#define FREE tc_free_sized
#define FREE_ALIGNED tc_free
#elif defined(TBB)
#include <tbb/scalable_allocator.h>
#define ALLOCATE scalable_malloc
#define ALIGNED(size) scalable_aligned_malloc(size, 512)
#define ZEROED scalable_calloc
#define RESIZE scalable_realloc
#define FREE(block, size) scalable_free(block)
#define FREE_ALIGNED scalable_aligned_free
#endif

#define APART extern "C" __attribute__((noipa))

static void *volatile kept[8];
static void *volatile cells[100000];

APART void plain() {
    void *first = ALLOCATE(100), *second = ALLOCATE(200);
    kept[0] = ZEROED(30, 10);
    FREE(first, 100);
    FREE(second, 200);
    kept[7] = nullptr;
}

APART void aligned() {
    FREE_ALIGNED(ALIGNED(1000));
    kept[1] = ALIGNED(2000);
}

APART void resized() {
    kept[2] = strcpy(static_cast<char *>(ALLOCATE(500)), "whole");
    kept[2] = RESIZE(kept[2], 10000);
    kept[2] = RESIZE(kept[2], 100000);
    if (strcmp(static_cast<char *>(kept[2]), "whole")) abort();
}

APART void tiny() {
    for (auto &cell : cells) cell = ALLOCATE(8);
    for (auto &cell : cells) FREE(cell, 8), cell = nullptr;
}

APART void lose() { memset(ALLOCATE(777), 0, 1), kept[7] = nullptr; }

APART void *on_threads(void *) {
    for (int round = 0; round < 10000; round++) FREE(ALLOCATE(48), 48);
    return nullptr;
}

APART void special() {
#if defined(JEMALLOC)
    // 1,100 bytes and then 1,200, in one size class: 2 allocations, 2,300 bytes, 1,200 live.
    kept[3] = mallocx(1100, 0);
    if (xallocx(kept[3], 1200, 0, 0) < 1200) abort();
#elif defined(MIMALLOC)
    // 2,001 allocations, 150,006 bytes, 6 live.
    mi_heap_t *heap = mi_heap_new();
    for (int round = 0; round < 1000; round++) {
        if (!mi_heap_malloc(heap, 50) || !mi_heap_malloc_aligned(heap, 100, 64)) abort();
    }
    mi_heap_destroy(heap);
    kept[3] = mi_strdup("hello");
#elif defined(TCMALLOC)
    // After an exception: 2 allocations, 70 bytes, 40 live.
    try {
        kept[3] = tc_new(size_t(1) << 62);
    } catch (const std::bad_alloc &) {
        tc_delete_sized(tc_new(30), 30);
        kept[3] = tc_newarray(40);
    }
#elif defined(TBB)
    // 1 allocation, 90 bytes, 90 live.
    if (scalable_posix_memalign(const_cast<void **>(&kept[3]), 64, 90)) abort();
#endif
}

APART void wipe_stack() {
    volatile char room[32768];
    for (auto &byte : room) byte = 0;
}

APART void exercise() {
    lose(), plain(), aligned(), resized(), tiny(), special();
    pthread_t threads[4];
    for (auto &thread : threads) pthread_create(&thread, nullptr, on_threads, nullptr);
    for (auto &thread : threads) pthread_join(thread, nullptr);
    wipe_stack();
    puts("done");
}

#ifndef LIBRARY
int main() { exercise(); }
#endif
