/* Linked into every test program, which must be position-independent. Each call prints its number and
   an address inside the calling instruction, as the ELF file states it. */
#include <stdio.h>

extern const char __ehdr_start[];

__attribute__((noinline)) void mark(int site) {
    printf("%d %ld\n", site, (long)((const char *)__builtin_return_address(0) - __ehdr_start - 1));
}
