// With LIBRARY, a stand-in for ROCTX. Otherwise a program whose blocks' sizes say which ranges they are in.
#include <stdint.h>
#include <stdlib.h>

int roctxRangePushA(const char *), roctxRangePop(void);
uint64_t roctxRangeStartA(const char *);
void roctxRangeStop(uint64_t);

#ifdef LIBRARY
static int level;
static uint64_t last_range;
int roctxRangePushA(const char *name) { return level++; }
int roctxRangePop(void) { return level ? --level : -1; }
uint64_t roctxRangeStartA(const char *name) { return ++last_range; }
void roctxRangeStop(uint64_t range) {}
#else
void *volatile kept;

int main(void) {
    int outer = roctxRangePushA("load");
    kept = malloc(1001);
    uint64_t range = roctxRangeStartA("request");
    kept = malloc(1002);
    roctxRangeStop(range);
    int after = roctxRangePop();
    kept = malloc(1003);
    return outer != 0 || range != 1 || after != 0 || roctxRangePop() != -1;
}
#endif
