/* Assertions on memory, inside a test:
 *
 *     MEMLINE_ASSERT(memline_no_allocations()) { solve(&grid); }
 *
 * A failure prints the offending call stacks and aborts. An assertion that cannot measure fails, as every one does
 * with MEMLINE_DISABLE. <memline_gtest.hpp> and <memline_catch2.hpp> report through those frameworks.
 */
#ifndef MEMLINE_ASSERT_H
#define MEMLINE_ASSERT_H

#include <stdio.h>
#include <stdlib.h>

#include "memline.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Only blocks that were allocated inside the assertion count. Any thread may free them. */
typedef enum memline_metric {
    MEMLINE_ALLOCATIONS = 0,
    MEMLINE_ALLOCATED_BYTES = 1,
    MEMLINE_PEAK_BYTES = 2,
    MEMLINE_LEAKED_BYTES = 3, /* live at the end, less what the runtimes keep */
    MEMLINE_STACK_BYTES = 4,  /* of the calling thread */
    MEMLINE_LOST_BYTES = 5,   /* live at the end, with no pointer that leads to them */
    MEMLINE_GROWTH_BYTES = 6  /* the rise in the whole process's live bytes, which frees of earlier blocks lower */
} memline_metric;

typedef struct memline_limit {
    memline_metric metric;
    memline_kind kind;
    int all_threads; /* 0: only what the calling thread allocates, so that tests can run in parallel */
    uint64_t most;
} memline_limit;

typedef enum memline_verdict { MEMLINE_WITHIN = 0, MEMLINE_OVER = 1, MEMLINE_COULD_NOT_TELL = 2 } memline_verdict;

/* A limit on the calling thread's heap or stack. */
static __inline__ memline_limit memline_at_most(memline_metric metric, uint64_t most) {
    memline_limit limit = {metric, MEMLINE_HEAP, 0, most};
    return limit;
}
static __inline__ memline_limit memline_no_allocations(void) { return memline_at_most(MEMLINE_ALLOCATIONS, 0); }
static __inline__ memline_limit memline_no_leaks(void) { return memline_at_most(MEMLINE_LEAKED_BYTES, 0); }
static __inline__ memline_limit memline_loses_nothing(void) { return memline_at_most(MEMLINE_LOST_BYTES, 0); }
static __inline__ memline_limit memline_peak_at_most(uint64_t bytes) { return memline_at_most(MEMLINE_PEAK_BYTES, bytes); }
static __inline__ memline_limit memline_stack_at_most(uint64_t bytes) { return memline_at_most(MEMLINE_STACK_BYTES, bytes); }

/* The same limit on the whole process, or on another kind of memory. */
static __inline__ memline_limit memline_all_threads(memline_limit limit) {
    limit.all_threads = 1;
    return limit;
}
static __inline__ memline_limit memline_of_kind(memline_kind kind, memline_limit limit) {
    limit.kind = kind;
    return limit;
}

/* One assertion, to be begun, ended and freed on one thread. The functions take a null one as "could not tell". */
typedef struct memline_assertion memline_assertion;

#ifdef MEMLINE_DISABLE
#define memline_assertion_begin(limit, stack_top) ((void)(limit), (memline_assertion *)0)
#define memline_assertion_end(assertion) ((void)(assertion), MEMLINE_COULD_NOT_TELL)
#define memline_assertions_begin(limits, assertions, count) ((void)(limits), (void)__builtin_memset(assertions, 0, (count) * sizeof(void *)))
#define memline_assertions_end(assertions, count) ((void)(assertions), (void)(count))
#define memline_assertion_figure(assertion) ((void)(assertion), 0u)
#define memline_assertion_message(assertion) ((void)(assertion), "could not tell: MEMLINE_DISABLE is defined")
#define memline_assertion_free(assertion) ((void)(assertion))
#else
#pragma GCC visibility push(default)
/* Stack use counts from `stack_top`, or from the caller's stack pointer if that is null. Call
 * memline_assertion_end(NULL) first, so that the loader binds it outside the measurement. */
memline_assertion *memline_assertion_begin(const memline_limit *limit, const void *stack_top);
memline_verdict memline_assertion_end(memline_assertion *assertion);
/* Begin and end several at once, for a binding in whose language each call would allocate. */
void memline_assertions_begin(const memline_limit *limits, memline_assertion **assertions, int count);
void memline_assertions_end(memline_assertion *const *assertions, int count);
/* After the end: what was measured, and a text that says so. It lasts until the assertion is freed. */
uint64_t memline_assertion_figure(const memline_assertion *assertion);
const char *memline_assertion_message(const memline_assertion *assertion);
void memline_assertion_free(memline_assertion *assertion);
#pragma GCC visibility pop
#endif

struct memline_block_ {
    memline_limit limit;
    const char *file;
    int line, passes;
    memline_assertion *assertion;
};

/* On aarch64, GCC puts a function's variables above its frame's address. */
#ifdef __aarch64__
#define MEMLINE_FRAME_TOP_ __builtin_dwarf_cfa()
#else
#define MEMLINE_FRAME_TOP_ __builtin_frame_address(0)
#endif

/* Inlined, so that the assertion begins and ends in the test's own frame. */
static __inline__ __attribute__((always_inline)) int memline_enter_(struct memline_block_ *block) {
    if (block->passes++) return 0;
    (void)memline_assertion_end(block->assertion);
    block->assertion = memline_assertion_begin(&block->limit, MEMLINE_FRAME_TOP_);
    return 1;
}

static __inline__ __attribute__((always_inline)) void memline_leave_(struct memline_block_ *block) {
    if (memline_assertion_end(block->assertion) != MEMLINE_WITHIN) {
        fprintf(stderr, "%s:%d: memline: %s\n", block->file, block->line, memline_assertion_message(block->assertion));
        abort();
    }
    memline_assertion_free(block->assertion);
}

/* Holds the statement that follows to `limit`, however it is left. `break` and `continue` only leave the statement.
 * Stack use includes the frame of the function that it is in, where inlined callees keep their variables. */
#define MEMLINE_ASSERT(limit) MEMLINE_ASSERT_AS_(limit, __COUNTER__)
#define MEMLINE_ASSERT_AS_(limit, number) MEMLINE_ASSERT_NAMED_(limit, number)
#define MEMLINE_ASSERT_NAMED_(limit, number)                                                       \
    for (struct memline_block_ memline_block_##number __attribute__((cleanup(memline_leave_))) = \
             {limit, __FILE__, __LINE__, 0, NULL};                                                 \
         memline_enter_(&memline_block_##number);)

#ifdef __cplusplus
}

namespace memline {
#ifdef MEMLINE_DISABLE
inline namespace disabled {
#else
inline namespace enabled {
#endif

// What came of running some code under a limit: `Measured measured(memline_no_leaks(), [&] { ... });`
class Measured {
public:
    template <class Code> Measured(const memline_limit &limit, Code &&code) {
        static_cast<void>(memline_assertion_end(held_.assertion));
        held_.assertion = memline_assertion_begin(&limit, nullptr);
        run(code);
        verdict_ = memline_assertion_end(held_.assertion);
    }

    explicit operator bool() const noexcept { return verdict_ == MEMLINE_WITHIN; }
    memline_verdict verdict() const noexcept { return verdict_; }
    uint64_t figure() const noexcept { return memline_assertion_figure(held_.assertion); }
    const char *message() const noexcept { return memline_assertion_message(held_.assertion); }

private:
    // The code gets a frame of its own, below the point that stack use counts from.
    template <class Code> __attribute__((noinline)) static void run(Code &code) {
        code();
        __asm__ volatile("" ::: "memory");
    }

    struct Held {
        memline_assertion *assertion = nullptr;
        Held() = default;
        Held(const Held &) = delete;
        Held &operator=(const Held &) = delete;
        ~Held() { memline_assertion_free(assertion); }
    } held_;
    memline_verdict verdict_;
};

}  // inline namespace
}  // namespace memline
#endif

#endif
