/* What the test programs share: functions that stay functions, and frames that are really written. */

#ifdef __clang__
#define KEPT __attribute__((noinline, used))
#else
#define KEPT __attribute__((noipa, used))
#endif

/* The empty asm makes the compiler keep the whole array, and not only the two bytes written. */
#define FRAME(bytes)            \
    volatile char frame[bytes]; \
    frame[0] = 0;               \
    frame[(bytes) - 1] = 0;     \
    __asm__ volatile("" : : "r"(frame) : "memory")

/* Reading the frame after a call keeps that call from becoming a jump. */
#define AFTER(call) ((call) + frame[0])
