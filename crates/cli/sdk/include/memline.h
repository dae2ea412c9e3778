/* memline's interface for a program: traces, regions, arenas, memory events and sampling.
 *
 * Everything here works with and without `memline run`, and on any thread. No function allocates from the heap or
 * changes errno. Those that return an int give 0 on success, and otherwise a number for strerror.
 *
 * With MEMLINE_DISABLE defined, every call compiles to nothing and the library is not needed. Figures then read
 * as zeros, with ENOTSUP.
 */
#ifndef MEMLINE_H
#define MEMLINE_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>

#ifdef MEMLINE_DISABLE
#define MEMLINE_API_ static __inline__ __attribute__((always_inline, unused))
#define MEMLINE_OR_(body) { body; }
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#else
#define MEMLINE_API_ extern __attribute__((visibility("default")))
#define MEMLINE_OR_(body) ;
#endif

/* Keeps GCC from warning that memory which is only named is read before it is written. */
#if defined __GNUC__ && __GNUC__ >= 11 && !defined __clang__
#define MEMLINE_NAMES_(argument) __attribute__((access(none, argument)))
#else
#define MEMLINE_NAMES_(argument)
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum memline_kind {
    MEMLINE_HEAP = 0,
    MEMLINE_MAPPED = 1,
    MEMLINE_DEVICE = 2,
    MEMLINE_PINNED = 3,
    MEMLINE_MANAGED = 4,
    MEMLINE_REGISTERED = 5,
    MEMLINE_GPU = 6, /* the four before, together */
    MEMLINE_ARENA = 7,
    MEMLINE_TENSOR = 8 /* inside MEMLINE_DEVICE; tables of regions do not have it */
} memline_kind;

/* ---- Traces: figures of the whole process that count from zero, and ignore the frees of earlier blocks ---- */

typedef struct memline_trace_figures {
    uint64_t allocations;
    uint64_t frees;
    uint64_t allocated_bytes;
    uint64_t freed_bytes;
    uint64_t live_bytes;
    uint64_t peak_bytes;
    int running;
    int complete; /* 0 if the process has done something that memline cannot see */
} memline_trace_figures;

/* Starts a trace, also if one is running, and empties the file HEAP_TRACE_LOG if that is set. If the file cannot be
 * made, the trace runs and the error is returned. ENOTSUP: another malloc comes before the library's. */
MEMLINE_API_ int memline_trace_start(void) MEMLINE_OR_(return 0)

/* Stops the trace, if one is running, and writes HEAP_TRACE_LOG. A normal exit does the same. */
MEMLINE_API_ int memline_trace_stop(void) MEMLINE_OR_(return 0)

/* Reads the trace that is running or ran last. `size` is `sizeof *figures`. ENOTSUP: as for a start. */
MEMLINE_API_ int memline_trace_read(memline_kind kind, memline_trace_figures *figures, size_t size)
    MEMLINE_OR_(__builtin_memset(figures, 0, size); return ENOTSUP)

/* ---- Regions: phases of a program. A label is any text of up to 4096 bytes, and is copied. ---- */

/* Regions nest, and each is ended on the thread that began it. Each pass is one sample. */
MEMLINE_API_ void memline_region_begin(const char *label) MEMLINE_OR_(return)
MEMLINE_API_ void memline_region_end(const char *label) MEMLINE_OR_(return)

/* Adds a sample that the program has timed itself. */
MEMLINE_API_ void memline_region_record(const char *label, double seconds) MEMLINE_OR_(return)

/* Adds work units, and no sample. */
MEMLINE_API_ void memline_region_add_work(const char *label, uint64_t units) MEMLINE_OR_(return)

/* Forgets the figures of every region. Open passes go on, and count when they end. A budget still
 * sees every pass. */
MEMLINE_API_ void memline_regions_reset(void) MEMLINE_OR_(return)

/* ---- Tables of regions. <memline_mpi.h> makes them over many ranks. ---- */

typedef struct memline_region_memory {
    uint64_t allocations;     /* summed over the ranks */
    uint64_t allocated_bytes; /* the same */
    uint64_t peak_bytes;      /* the greatest rise in a process's live bytes during one pass */
    int64_t growth_bytes;     /* the change in live bytes, summed over passes and ranks */
    int64_t peak_rank;
} memline_region_memory;

/* A rank that lacks the label counts as 0 samples and 0 work units. Times are over the ranks that have samples, and
 * are 0 if none has. */
typedef struct memline_region_figures {
    const char *label;
    uint64_t minimum_samples;
    uint64_t maximum_samples;
    uint64_t minimum_work_units;
    uint64_t maximum_work_units;
    double global_minimum_seconds; /* the shortest single sample */
    double global_maximum_seconds; /* the longest */
    double minimum_total_seconds;  /* of a rank's samples together */
    double mean_total_seconds;
    double maximum_total_seconds;
    int64_t slowest_rank; /* the one with that maximum, or -1 */
    uint64_t ranks;       /* that have the label */
    uint64_t timed_ranks; /* that have samples of it */
    uint64_t passes;      /* that have ended, summed over the ranks */
    memline_region_memory memory[8]; /* by memline_kind, up to MEMLINE_ARENA */
} memline_region_figures;

/* Rows in the order of their labels. The functions take a null table as an empty one. */
typedef struct memline_table memline_table;

/* Takes this process's figures now, as those of `rank`. On an error the table is null. */
MEMLINE_API_ int memline_table_of_rank(int rank, memline_table **table) MEMLINE_OR_(*table = NULL; return ENOTSUP)
MEMLINE_API_ void memline_table_free(memline_table *table) MEMLINE_OR_(return)
MEMLINE_API_ size_t memline_table_size(const memline_table *table) MEMLINE_OR_(return 0)

/* Null past the end. A row and the CSV last as long as their table. */
MEMLINE_API_ const memline_region_figures *memline_table_row(const memline_table *table, size_t index)
    MEMLINE_OR_(return NULL)

/* A header line and a line for each row. Null for a null table, or if there is no memory. */
MEMLINE_API_ const char *memline_table_csv(memline_table *table) MEMLINE_OR_(return NULL)

/* Whether every rank gave its figures, and could see all of its memory. */
MEMLINE_API_ int memline_table_is_complete(const memline_table *table) MEMLINE_OR_(return 0)

/* Sends `size` bytes to the rank `peer` or receives them from it, in order and blocking. Returns 0 on success. */
typedef int memline_transfer(void *context, int sending, int peer, void *bytes, size_t size);

/* Collective, over any transport: replaces each rank's new table with that of all `ranks`. A rank whose table is
 * null must call it too. ENODATA: the figures of some rank are missing. */
MEMLINE_API_ int memline_table_exchange(memline_table *table, int rank, int ranks, memline_transfer *transfer,
                                        void *context) MEMLINE_OR_(return ENOTSUP)

/* ---- Arenas: the blocks of the program's own allocator. `arena` is any pointer that identifies it. ---- */

/* Arenas of one name are reported together. One that is used without this call is "unnamed". */
MEMLINE_NAMES_(1) MEMLINE_API_ void memline_arena_create(const void *arena, const char *name) MEMLINE_OR_(return)

/* Frees all its blocks, and releases all that it has reserved. */
MEMLINE_NAMES_(1) MEMLINE_API_ void memline_arena_destroy(const void *arena) MEMLINE_OR_(return)

/* It has taken `size` more bytes to make blocks from, or has given them back. */
MEMLINE_NAMES_(1) MEMLINE_API_ void memline_arena_reserve(const void *arena, size_t size) MEMLINE_OR_(return)
MEMLINE_NAMES_(1) MEMLINE_API_ void memline_arena_release(const void *arena, size_t size) MEMLINE_OR_(return)

/* It has handed out a block. A null block and a size of 0 count as nothing. */
MEMLINE_NAMES_(1) MEMLINE_NAMES_(2)
MEMLINE_API_ void memline_arena_alloc(const void *arena, const void *block, size_t size) MEMLINE_OR_(return)

/* Call these before another thread can be given the memory. They free one block, the blocks that start in a
 * range, and all blocks. An unknown block is ignored. */
MEMLINE_NAMES_(1) MEMLINE_NAMES_(2)
MEMLINE_API_ void memline_arena_free(const void *arena, const void *block) MEMLINE_OR_(return)
MEMLINE_NAMES_(1) MEMLINE_NAMES_(2)
MEMLINE_API_ void memline_arena_free_range(const void *arena, const void *start, size_t size) MEMLINE_OR_(return)
MEMLINE_NAMES_(1) MEMLINE_API_ void memline_arena_reset(const void *arena) MEMLINE_OR_(return)

/* ---- Memory events, with the bits, order and timing of UCX's ---- */

#define MEMLINE_EVENT_MAPPED (1u << 16)            /* after a call that has succeeded */
#define MEMLINE_EVENT_UNMAPPED (1u << 17)          /* before the call, even if it then fails */
#define MEMLINE_EVENT_ACCELERATOR_ALLOC (1u << 20) /* after a call that has succeeded */
#define MEMLINE_EVENT_ACCELERATOR_FREE (1u << 21)  /* before the call */

typedef struct memline_event {
    unsigned type;
    memline_kind kind;
    void *address;
    size_t size;
} memline_event;

/* Runs on the thread that makes the call, perhaps inside an allocator, and on many threads at once. So it must not
 * allocate, throw or jump out. */
typedef void memline_event_callback(const memline_event *event, void *argument);

/* Callbacks run by ascending priority, and then in the order in which they subscribed. EINVAL: an unknown bit.
 * ENOSPC: there are 64 already. ENOTSUP: mappings do not pass through the library. EDEADLK: called in a callback. */
MEMLINE_API_ int memline_events_subscribe(unsigned events, int priority, memline_event_callback *callback,
                                          void *argument) MEMLINE_OR_(return ENOTSUP)

/* Takes `events` from each subscription with this callback and argument, and waits for running callbacks. */
MEMLINE_API_ int memline_events_unsubscribe(unsigned events, memline_event_callback *callback, void *argument)
    MEMLINE_OR_(return 0)

/* ---- Sampling of RSS and an xsmem pool, on a thread of the library's ---- */

typedef struct memline_series {
    uint64_t samples;
    uint64_t mean_bytes;
    uint64_t peak_bytes;
} memline_series;

typedef struct memline_sampling_figures {
    memline_series rss;
    memline_series pool;
} memline_sampling_figures;

/* Samples at once, and then at each interval; 0 means 2 seconds. It does nothing if sampling is running. With a null
 * group only RSS is sampled. A null summary is the driver's file, and {pid} in one stands for the process. */
MEMLINE_API_ int memline_sampling_start(const char *pool_group, const char *pool_summary, double interval_seconds)
    MEMLINE_OR_(return 0)

/* Stops, if it is running, and logs the proc_metrics line on standard error. A normal exit does the same. */
MEMLINE_API_ void memline_sampling_stop(void) MEMLINE_OR_(return)

/* Reads the figures, which last from one start to the next. `size` is `sizeof *figures`. */
MEMLINE_API_ int memline_sampling_read(memline_sampling_figures *figures, size_t size)
    MEMLINE_OR_(__builtin_memset(figures, 0, size); return ENOTSUP)

#ifdef __cplusplus
}
#endif

#ifdef MEMLINE_DISABLE
#pragma GCC diagnostic pop
#endif
#undef MEMLINE_API_
#undef MEMLINE_OR_
#undef MEMLINE_NAMES_

#endif
