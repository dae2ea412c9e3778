/* A library that imports some allocator entry points and defines others. */
#include <stddef.h>

void *malloc(size_t), free(void *);
void *mallocx(size_t, int), *__libc_malloc(size_t), mi_free(void *), tc_unrelated(void);

static void *_rjem_malloc(size_t size) { return malloc(size); }
void *mi_malloc_aligned(size_t size) { return _rjem_malloc(size); }
int tc_malloc;

void use(void) {
    mi_free(mallocx(1, 0));
    free(__libc_malloc(1));
    tc_unrelated();
}
