// An independent unwinder. `note_stack` appends a line to ./stacks: the size that it is given, then MODULE+OFFSET for
// each frame outside memline and this library. With -DALLOCATOR it is an allocator to preload behind memline, which
// notes every request.
//
// It uses libunwind, except on aarch64: libunwind 1.6 cannot read signed return addresses, and libgcc's unwinder can.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_FRAMES = 4096 };  // memline keeps this many

struct line {
    char *end;
    int frames;
};

// Adds the frame that is executing the byte at `address`. Returns whether to go on.
static int add_frame(struct line *line, uintptr_t address) {
    struct dl_find_object found;
    if (line->frames == MAX_FRAMES || _dl_find_object((void *)address, &found)) return 0;
    const char *name = basename(found.dlfo_link_map->l_name);
    if (strstr(name, "libmemline") || strstr(name, "oracle")) return 1;
    line->end += sprintf(line->end, " %s+%lu", name, address - found.dlfo_link_map->l_addr);
    return ++line->frames;
}

#ifdef __aarch64__
#include <unwind.h>

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *line) {
    int was_interrupted;
    uintptr_t pc = _Unwind_GetIPInfo(context, &was_interrupted);
    // Reports leave out the kernel's code for returning from a signal, which starts with `mov x8, #139`.
    if (pc && !was_interrupted && *(uint32_t *)pc == 0xd2801168) return _URC_NO_REASON;
    return add_frame(line, pc - !was_interrupted) ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void add_frames(struct line *line) { _Unwind_Backtrace(visit, line); }

void forget_unloaded_code(void) {}
#else
#define UNW_LOCAL_ONLY
#include <libunwind.h>

static void add_frames(struct line *line) {
    unw_context_t context;
    unw_cursor_t cursor;
    unw_word_t pc;
    unw_getcontext(&context);
    unw_init_local(&cursor, &context);
    // After a step, a "signal frame" is the one that the signal interrupted.
    while (unw_step(&cursor) > 0 && !unw_get_reg(&cursor, UNW_REG_IP, &pc))
        if (!add_frame(line, pc - (unw_is_signal_frame(&cursor) <= 0))) break;
}

void forget_unloaded_code(void) { unw_flush_cache(unw_local_addr_space, 0, 0); }
#endif

void *note_stack(size_t size) {
    static __thread __attribute__((tls_model("initial-exec"))) char text[1 << 16];
    struct line line = {text + sprintf(text, "%zu", size), 0};
    add_frames(&line);
    *line.end++ = '\n';
    int file = open("stacks", O_WRONLY | O_APPEND | O_CREAT, 0600);
    if (write(file, text, line.end - text) < 0 || close(file)) _exit(99);
    return NULL;
}

#ifdef ALLOCATOR
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

static void *noted(void *block, size_t size) {
    if (block && size) note_stack(size);
    return block;
}

void *malloc(size_t size) { return noted(__libc_malloc(size), size); }
void *calloc(size_t count, size_t size) { return noted(__libc_calloc(count, size), count * size); }
void *realloc(void *old, size_t size) { return noted(__libc_realloc(old, size), size); }
#endif
