/* GCC makes one of two identical functions a thunk of the other, and inlines the thunk without a trace. */
#include <stdlib.h>

void *volatile kept;

void load_tables(size_t size) { kept = malloc(size), kept = malloc(size); }
void read_request(size_t size) { kept = malloc(size), kept = malloc(size); }

int main(int count, char **words) {
    load_tables(count * 10);
    read_request(count * 500);
    return !words;
}
