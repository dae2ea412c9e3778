// Uses LeakSanitizer's interface if it is there. Only the blocks from `lost` are not excused.
#include <stdlib.h>
#include "../../cases/keep.h"

__attribute__((weak)) void __lsan_ignore_object(const void *), __lsan_disable(void), __lsan_enable(void);

const char *__lsan_default_suppressions(void) { return "# Known\nleak:^suppressed$\n"; }

KEEP void *excused(size_t size) { void *volatile block = calloc(1, size); return block; }
KEEP void *suppressed(size_t size) { void *volatile block = calloc(1, size); return block; }
KEEP void *lost(size_t size) { void *volatile block = calloc(1, size); return block; }

KEEP void work(void) {
    void **holder = excused(64);
    holder[3] = excused(16);
    __lsan_ignore_object(holder + 5);
    __lsan_ignore_object((char *)excused(40 << 20) + (30 << 20));
    __lsan_ignore_object(&holder);
    __lsan_disable(), __lsan_disable(), __lsan_enable();
    excused(32);
    __lsan_enable();
    suppressed(48);
    // The address of a block that was excused is used again.
    void *first = malloc(2000);
    __lsan_ignore_object(first);
    free(first);
    lost(2000);
}

int main(void) {
    if (!__lsan_ignore_object) return 2;
    work();
}
