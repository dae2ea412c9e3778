/* One call of a function is inlined, and one is not. */
#include <stdlib.h>

void *volatile kept;

static inline __attribute__((always_inline)) void parse(size_t size) { kept = malloc(size); }
static void (*volatile pointer)(size_t) = parse;

int main(void) {
    pointer(100);
    parse(5000);
    return 0;
}
