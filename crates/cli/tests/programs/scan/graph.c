// Builds a random graph of blocks from a seed, and prints the bytes that are lost and the least and most that can be lost
// directly. The model keeps each address inverted, so that it holds no pointer. With a second argument a forked child builds it.
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include "../../cases/keep.h"

enum { BLOCKS = 600, SLOTS = 4, ROOTS = 8 };

static struct { uintptr_t inverted; size_t size; int is_freed, edges[SLOTS]; } model[BLOCKS];
static unsigned char leads[BLOCKS][BLOCKS], is_reached[BLOCKS];
static void *volatile globals[ROOTS];
static __thread void *volatile locals[ROOTS];
static void *volatile *mapped, *volatile *inherited;

static char *address(int block) { return (char *)~model[block].inverted; }

static void spread(int block, unsigned char *seen) {
    for (int slot = 0; slot < SLOTS; slot++) {
        int next = model[block].edges[slot];
        if (next >= 0 && !seen[next]) seen[next] = 1, spread(next, seen);
    }
}

static int pick_live(int near) {
    for (;;) {
        int block = rand() % 3 ? (near + BLOCKS + rand() % 7 - 3) % BLOCKS : rand() % BLOCKS;
        if (!model[block].is_freed) return block;
    }
}

KEEP void allocate(int block) {
    size_t size = model[block].size = 64 + rand() % (rand() % 40 ? 200 : rand() % 4 ? 20000 : 900000);
    void *start = rand() % 9 == 0 ? memalign(256, size) : rand() % 5 == 0 ? realloc(malloc(size / 2), size) : malloc(size);
    model[block].inverted = ~(uintptr_t)memset(start, 0, size);
    model[block].is_freed = rand() % 6 == 0;
}

KEEP void connect_block(int block, int density) {
    for (int slot = 0; slot < SLOTS; slot++) {
        int target = pick_live(block), sort = rand() % 100;
        size_t size = model[target].size;
        char *place = address(block) + (slot == 3 ? model[block].size / 8 * 8 - 16 : 16 * slot);
        uintptr_t word = (uintptr_t)address(target) + (rand() % 2 ? 0 : rand() % 4 ? rand() % size : size - 1);
        model[block].edges[slot] = sort < density ? target : -1;
        if (sort >= density && sort < 85) continue;
        // An encoded pointer, an unaligned one, and one past the end keep nothing.
        if (sort >= 95) word = ~word;
        else if (sort >= 90) place += 4, word = (uintptr_t)address(target);
        else if (sort >= 85) word = size % 8 ? (uintptr_t)address(target) + size : 0;
        memcpy(place, &word, sizeof word);
    }
}

KEEP void build(void) {
    int density = 10 + rand() % 25;
    for (int block = 0; block < BLOCKS; block++) allocate(block);
    for (int block = 0; block < BLOCKS; block++) connect_block(block, density);
    for (int block = 0; block < BLOCKS; block++)
        if (model[block].is_freed) free(address(block));
    for (int root = 0; root < ROOTS; root++) {
        void *volatile *tables[] = {globals, locals, mapped, inherited + 4};
        int block = pick_live(rand() % BLOCKS);
        tables[rand() % 4][root] = address(block) + rand() % model[block].size;
        is_reached[block] = 1, spread(block, is_reached);
    }
}

KEEP void print_truth(void) {
    size_t lost = 0, least = 0, most = 0;
    for (int block = 0; block < BLOCKS; block++)
        if (!model[block].is_freed && !is_reached[block])
            lost += model[block].size, leads[block][block] = 1, spread(block, leads[block]);
    // One block of each strongly connected component that nothing else leads to is direct.
    for (int block = 0; block < BLOCKS; block++) {
        size_t smallest = SIZE_MAX, largest = 0;
        int counts = leads[block][block];
        for (int other = 0; other < BLOCKS; other++) {
            if (!leads[other][block]) continue;
            counts &= leads[block][other] && other >= block;
            if (model[other].size < smallest) smallest = model[other].size;
            if (model[other].size > largest) largest = model[other].size;
        }
        if (counts) least += smallest, most += largest;
    }
    printf("%zu %zu %zu\n", lost, least, most);
}

int main(int count, char **arguments) {
    srand(atoi(arguments[1]));
    mapped = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    inherited = calloc(4 + ROOTS, sizeof(void *));
    if (count > 2 && fork() != 0) return wait(NULL) < 0;
    build();
    print_truth();
}
