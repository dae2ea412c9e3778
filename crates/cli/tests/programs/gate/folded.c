/* Pairs of identical functions, which a compiler or a linker can fold into one. */
#include <stdlib.h>

void *volatile kept;

__attribute__((noinline)) static void load_tables(size_t size) { kept = malloc(size); }
__attribute__((noinline)) static void read_request(size_t size) { kept = malloc(size); }

/* A call through a pointer does not say which of the two it is for. */
__attribute__((noinline)) void on_open(size_t size) { kept = calloc(size, 1); }
__attribute__((noinline)) void on_close(size_t size) { kept = calloc(size, 1); }
void (*volatile handlers[])(size_t) = {on_open, on_close};

int main(int count, char **words) {
    load_tables(count * 1000);
    read_request(count * 500000);
    handlers[0](10);
    handlers[1](20);
    return !words;
}
