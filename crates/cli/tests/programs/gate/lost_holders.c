// Loses blocks that hang from each other and from the C library's. An argument names one way.
#define _GNU_SOURCE
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))

static void *volatile sink;

// LeakSanitizer would refuse all but the last line.
#ifdef OWN_SUPPRESSIONS
const char *__lsan_default_suppressions(void) { return "nonsense\nleak:\nrace:make_leaf\r\n leak:^make_holder$"; }
#endif

APART static void *make_leaf(void) { return calloc(1, 100); }

APART static void make_holder(void *leaf) {
    void **holder = calloc(1, 16);
    holder[0] = leaf;
    sink = holder;
}

APART static void make_loner(void) { sink = calloc(1, 1); }

APART static void resolve(void) {
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}, *found;
    if (getaddrinfo("127.0.0.1", NULL, &hints, &found)) abort();
}

APART static void copy(void) { sink = strdup("seven.."); }

// `putenv` keeps the program's own string, until another value replaces it.
APART static void replace_value(void) {
    putenv(strdup("NAME=one"));
    setenv("NAME", "two", 1);
}

int main(int count, char **words) {
    const char *way = count > 1 ? words[1] : "";
    if (!strcmp(way, "")) make_holder(make_leaf()), make_loner();
    if (!strcmp(way, "getaddrinfo")) resolve();
    if (!strcmp(way, "strdup")) copy();
    if (!strcmp(way, "putenv")) replace_value();
    sink = NULL;
}
