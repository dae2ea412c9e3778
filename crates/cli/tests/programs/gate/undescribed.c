// Leaks 10 bytes in `earlier`, 200 in `outer`, and 4,000 by way of `outer`, `middle` and `leaf`. It is built without unwind tables.
//
// With -DSKIPS, `leaf` leaves its caller's frame pointer alone, which then leads past `middle`.
// With -DSTALE, it points that register to a copy of the frame record that `earlier` has given up.
#include <stdlib.h>

#define KEEP __attribute__((noinline, noipa))

void *volatile kept, *record[2];

KEEP void note_record(void) { record[1] = __builtin_return_address(0); }
KEEP void earlier(void) { note_record(), kept = malloc(10); }

#if defined SKIPS
KEEP __attribute__((optimize("omit-frame-pointer"))) void leaf(void) { kept = malloc(4000); }
#elif defined STALE
void leaf(void);
__asm__(".text; .type leaf, @function; leaf: push %rbp; push record+8(%rip); push %rbp; mov %rsp, %rbp\n"
        "mov $4000, %edi; call malloc@PLT; add $16, %rsp; pop %rbp; ret; .size leaf, . - leaf");
#else
KEEP void leaf(void) { kept = malloc(4000); }
#endif

KEEP void middle(void) { leaf(), kept = NULL; }
KEEP void outer(void) { middle(), kept = malloc(200); }

int main(void) { earlier(), outer(); }
