/* A library that is on no stack, because it only passes a call on. */
#include <stddef.h>

void *from_library(size_t size);

void *library_entry(size_t size) { return from_library(size); }
