/* One call under two levels of inlining, one in a local function and one in an exported function. */
void mark(int site);

struct shared_with_other_builds {
    long first, second, third, fourth, fifth, sixth, seventh, eighth;
} state;

static inline __attribute__((always_inline)) void innermost(void) {
    mark(1);
}

static inline __attribute__((always_inline)) void middle(void) {
    innermost();
}

void __attribute__((noinline)) exported(void) {
    mark(3);
}

static __attribute__((noinline)) void local(int site) {
    mark(site);
}

void __attribute__((noinline)) outer(void) {
    middle();
}

int main(void) {
    outer();
    exported();
    local(2);
#ifdef OTHER_BUILD
    mark(4);
#endif
    return 0;
}
