// Maps 1 GiB at once, as mimalloc does, and uses as many MiB of it as its argument says.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

int main(int, char **arguments) {
    memset(mmap(NULL, 1 << 30, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, atol(arguments[1]) << 20);
}
