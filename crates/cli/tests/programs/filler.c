// Fills memory, slowly enough to be watched, and exits with 3 if it is refused. Each step is a word and a number:
//   blocks MIB   that much heap in chunks of 32 bytes    crowd MIB        the same, by 8 threads at once
//   medium MIB   that much in blocks of 32 KiB           pages MIB        that much in blocks of 1 MiB
//   large MIB    that much in one block                  thread MIB       a thread with such a stack
//   stacks DEPTH a block at each of 2^DEPTH stacks       cache MIB FILE   that much page cache
//   buffer MIB   one block that grows by realloc         child MIB        a forked child that takes that much
//   empty MIB    small blocks that are all freed again   spike MIB        huge pages that are freed at once
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include "../cases/keep.h"

#define IS(name) !strcmp(*word, name)

enum { MIB = 1 << 20, CROWD = 8 };

static void *volatile last;

static void fill(void *block, size_t bytes) {
    if (!block) _exit(3);
    last = memset(block, 1, bytes);
}

KEEP void site_blocks(void) { fill(malloc(24), 24); }
KEEP void site_pages(size_t bytes) { fill(malloc(bytes), bytes); }

KEEP void branch(int depth) {
    static long leaves;
    if (depth == 0) {
        if (++leaves % 4096 == 0) usleep(2000);
        return free(last = malloc(1));
    }
    branch(depth - 1), branch(depth - 1);
    __asm__ volatile("");
}

static void *make_blocks(void *bytes) {
    for (size_t i = 0; i < (size_t)bytes / 32; i++) site_blocks();
    return NULL;
}

static void on_threads(int count, size_t stack_bytes, size_t heap_bytes) {
    pthread_t threads[CROWD];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], &attributes, make_blocks, (void *)(heap_bytes / count))) _exit(3);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void in_child(size_t bytes) {
    int status;
    if (fork() == 0) site_pages(bytes), _exit(0);
    if (wait(&status) < 0 || status != 0) _exit(3);
}

// A last block keeps the freed ones resident.
static void fill_and_empty(size_t bytes) {
    void **list = NULL;
    for (size_t i = 0; i < bytes / 32; i++) {
        site_blocks(), *(void **)last = list, list = last;
        if (i % (MIB / 32) == 0) usleep(10000);
    }
    site_blocks();
    usleep(300000);
    for (void **next; list; list = next) next = *list, free(list);
    usleep(100000);
}

static void spike(size_t bytes) {
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(start, bytes, MADV_HUGEPAGE);
    fill(start, bytes);
    munmap(start, bytes);
}

int main(int count, char **words) {
    for (char **word = words + 1; *word; word += IS("cache") ? 3 : 2) {
        size_t number = atoi(word[1]);
        int file = IS("cache") ? open(word[2], O_WRONLY) : -1;
        if (IS("stacks")) branch(number);
        else if (IS("large")) usleep(300000), site_pages(number * MIB);
        else if (IS("thread")) on_threads(1, number * MIB, 0);
        else if (IS("crowd")) on_threads(CROWD, 256 << 10, number * MIB);
        else if (IS("child")) in_child(number * MIB);
        else if (IS("empty")) fill_and_empty(number * MIB);
        else if (IS("spike")) spike(number * MIB);
        else for (; number > 0; number--, usleep(2000)) {
            static char zeros[MIB];
            if (IS("blocks")) make_blocks((void *)MIB);
            if (IS("medium")) for (int i = 0; i < 32; i++) site_pages(MIB / 32);
            static char *buffer;
            static size_t length;
            if (IS("buffer")) fill((buffer = realloc(buffer, length += MIB)) ? buffer + length - MIB : NULL, MIB);
            if (IS("pages")) site_pages(MIB);
            if (IS("cache") && (write(file, zeros, MIB) != MIB || (number % 16 == 0 && fdatasync(file)))) return 2;
        }
    }
}
