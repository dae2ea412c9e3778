// Fills memory, slowly enough to be watched. Its arguments are steps, each a word and a number:
//   blocks MIB   that much heap in chunks of 32 bytes    pages MIB         that much in blocks of 1 MiB
//   stacks DEPTH a block at each of 2^DEPTH stacks       cache MIB FILE    that much page cache
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "../cases/keep.h"

enum { MIB = 1 << 20 };

static void *volatile last;

static void fill(void *block, size_t bytes) {
    if (!block) exit(3);
    last = memset(block, 1, bytes);
}

KEEP void site_blocks(void) { fill(malloc(24), 24); }
KEEP void site_pages(void) { fill(malloc(MIB), MIB); }

KEEP void branch(int depth) {
    static long leaves;
    if (depth == 0) {
        if (++leaves % 4096 == 0) usleep(5000);
        return free(last = malloc(1));
    }
    branch(depth - 1), branch(depth - 1);
    __asm__ volatile("");
}

int main(int count, char **words) {
    for (char **word = words + 1; *word; word += 2) {
        int number = atoi(word[1]), file = strcmp(*word, "cache") ? -1 : open(word[2], O_WRONLY);
        if (!strcmp(*word, "stacks")) branch(number), number = 0;
        for (; number > 0; number--, usleep(5000)) {
            static char zeros[MIB];
            if (!strcmp(*word, "blocks")) for (int i = 0; i < MIB / 32; i++) site_blocks();
            if (!strcmp(*word, "pages")) site_pages();
            if (file >= 0 && (write(file, zeros, MIB) != MIB || (number % 16 == 0 && fdatasync(file)))) return 2;
        }
        word += file >= 0;
    }
}
