// Passes through "step" leave 100, 5000, -5100 and 300 bytes behind, and those through "steady" nothing.
#include <memline.h>
#include <stdlib.h>

static void *kept[3];

__attribute__((noinline)) static void remember(int place, size_t size) { kept[place] = malloc(size); }

int main(void) {
    for (int pass = 0; pass < 4; pass++) {
        memline_region_begin("step");
        memline_region_begin("steady");
        free(malloc(64));
        memline_region_end("steady");
        if (pass == 2) free(kept[0]), free(kept[1]);
        else remember(pass % 3, (size_t[]){100, 5000, 0, 300}[pass]);
        memline_region_end("step");
        if (pass == 1) memline_regions_reset();
    }
}
