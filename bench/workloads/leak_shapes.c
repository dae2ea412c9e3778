// Builds a heap of some shape, which a global keeps, and loses 1,000 bytes. It then prints its process number, and
// returns when its input ends.
//
//   leak_shapes list|tree|large BLOCKS BLOCK_BYTES
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *volatile root;

static uint64_t next_random(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state >> 24;
}

static void shuffle(void ***blocks, size_t count) {
    for (size_t i = count - 1; i > 0; i--) {
        size_t other = next_random() % (i + 1);
        void **block = blocks[i];
        blocks[i] = blocks[other], blocks[other] = block;
    }
}

// Every page is resident, and holds numbers that are no pointers.
static void **make_block(size_t bytes) {
    void **block = malloc(bytes);
    if (!block) abort();
    for (size_t i = 0; i < bytes / sizeof *block; i++) block[i] = (void *)(uintptr_t)(next_random() & 0xffff);
    return block;
}

__attribute__((noinline)) static void build(const char *shape, size_t count, size_t bytes) {
    void ***blocks = malloc(count * sizeof *blocks);
    for (size_t i = 0; i < count; i++) blocks[i] = make_block(bytes);
    if (!strcmp(shape, "large")) {
        root = blocks;
        return;
    }
    // A list runs through the heap in random order, and a binary tree in the order of allocation.
    size_t children = strcmp(shape, "list") ? 2 : 1;
    if (children == 1) shuffle(blocks, count);
    for (size_t i = 1; i < count; i++) blocks[(i - 1) / children][(i - 1) % children] = blocks[i];
    root = blocks[0];
    free(blocks);
}

__attribute__((noinline)) static void lose(void) {
    for (int i = 0; i < 100; i++) root = calloc(1, 10);
    root = NULL;
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    lose();
    build(arguments[1], strtoull(arguments[2], NULL, 10), strtoull(arguments[3], NULL, 10));
    printf("%d\n", (int)getpid());
    fflush(stdout);
    return getchar() != EOF;
}
