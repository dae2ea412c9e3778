// Allocates hundreds of times from each of many stacks that are easily confused: hot_stacks threads|plugins|"PATH..."
//
// A path is a string with a letter for each hop, a function that makes one kind of frame and calls the next. The last
// frame calls malloc and then unwind_oracle.c from one instruction, so that both see the very same stack.
// -DKEEPS_FRAME_POINTERS goes with -fno-omit-frame-pointer.
// With -DPLUGIN=N it is a library with a frame of N bytes.
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#define KEEP __attribute__((noinline, noipa))
// Keeps the call before it from being a tail call, and `pointer`'s target in the frame.
#define STAY(pointer) ({ __asm__ volatile("" : : "r"(pointer) : "memory"); })
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef void Hop(const char *rest);
void *note_stack(size_t size), forget_unloaded_code(void);

static inline __attribute__((always_inline)) void allocate(size_t size) {
    void *(*volatile calls[])(size_t) = {malloc, note_stack};
    for (volatile int turn = 0; turn < 2; turn++) free(calls[turn](size));
}

#ifdef PLUGIN
// In each build the calls are at the same offsets.
KEEP void plugin_hop(const char *rest, Hop *follow) {
    char filler[PLUGIN];
    STAY(filler);
    if (*rest) follow(rest);
    else allocate(PLUGIN);
    STAY(filler);
}
#else
enum { KIB = 1024, REPEATS = 240, MAX_PATHS = 32 };

static Hop *hops[128];
static __thread uint64_t random_state = 1;
// Where the hop `=` puts the stack pointer.
static __thread char *level;

static unsigned random_below(unsigned bound) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 33) % bound;
}

// The callers of hops make no frame of their own for it.
#define FOLLOW(rest) hops[(int)*(rest)]((rest) + 1)
KEEP static void follow(const char *rest) { FOLLOW(rest); }

KEEP static void leaf(const char *rest) { allocate(8 + 16 * random_below(8)), STAY(rest); }

#define FIXED(name, bytes) \
    KEEP static void name(const char *rest) { char filler[bytes]; STAY(filler); FOLLOW(rest); STAY(filler); }
FIXED(small_a, 16) FIXED(small_b, 16) FIXED(small_c, 16) FIXED(medium, 48) FIXED(large, 112) FIXED(over_a_page, 9000)

// One stack with many stack pointers.
KEEP static void any_alloca(const char *rest) {
    char *filler = alloca(16 << random_below(9));
    STAY(filler), FOLLOW(rest), STAY(filler);
}

// Many stacks with one stack pointer. The filler keeps what earlier stacks left there, return addresses included.
KEEP static void down_to_level(const char *rest) {
    char *frame = __builtin_frame_address(0);
    CHECK(frame > level);
    char *filler = alloca(frame - level);
    STAY(filler), FOLLOW(rest), STAY(filler);
}

KEEP static void realigned(const char *rest) {
    _Alignas(256) char aligned[8];
    char *filler = alloca(16 << random_below(3));
    STAY(aligned), STAY(filler), FOLLOW(rest), STAY(filler);
}

// It uses the frame pointer's register for a variable, and so saves its caller's.
KEEP static void uses_frame_register(const char *rest) {
#if defined __x86_64__ && !defined KEEPS_FRAME_POINTERS
    register uintptr_t noise __asm__("rbp") = random_below(4);
    __asm__ volatile("" : "+r"(noise));
    FOLLOW(rest);
    STAY(noise);
#else
    FOLLOW(rest), STAY(rest);
#endif
}

KEEP static void descend(const char *rest, long depth) {
    if (depth) descend(rest, depth - 1);
    else FOLLOW(rest);
    STAY(rest);
}

// Its letter is followed by the depth.
KEEP static void recursion(const char *rest) {
    char *end;
    long depth = strtol(rest, &end, 10);
    descend(end, depth), STAY(rest);
}

// Signals.

static __thread const char *volatile handlers_path;
static __thread sigjmp_buf after_trap;

KEEP static void on_signal(int number) {
    const char *rest = handlers_path;
    char *outer_level = level;
    if (number == SIGUSR2) level = (char *)((uintptr_t)__builtin_frame_address(0) & -4096) - 16 * KIB;
    FOLLOW(rest);
    level = outer_level;
    if (number == SIGILL || number == SIGTRAP) siglongjmp(after_trap, 1);
}

KEEP static void signal_here(const char *rest) { handlers_path = rest, raise(SIGUSR1), STAY(rest); }
KEEP static void signal_on_alternate_stack(const char *rest) { handlers_path = rest, raise(SIGUSR2), STAY(rest); }
KEEP static void trap_at_entry(void) { __builtin_trap(); }

KEEP static void trap(const char *rest) {
    handlers_path = rest;
    if (!sigsetjmp(after_trap, 1)) trap_at_entry();
}

static void handle_signals(void) {
    static char alternate[256 * KIB];
    CHECK(!sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL));
    int numbers[] = {SIGUSR1, SIGUSR2, SIGILL, SIGTRAP};
    for (size_t i = 0; i < COUNT(numbers); i++) {
        struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_NODEFER};
        action.sa_flags |= numbers[i] == SIGUSR2 ? SA_ONSTACK : 0;
        CHECK(!sigaction(numbers[i], &action, NULL));
    }
}

// Coroutines. Their stacks all start at one address, far from where the kernel puts other mappings.

static char *const coroutine_base = (char *)0x2000000000;
static size_t coroutine_bytes;
static const char *coroutines_path;
enum { MAX_COROUTINE_BYTES = 512 * KIB };

// What lay above the new stack, where the outer frames of the last one were, can no longer be read.
static void replace_coroutine_stack(void) {
    coroutine_bytes = (3 + random_below(6)) * 64 * KIB;
    int by_protection = random_below(2), flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    CHECK(!munmap(coroutine_base, MAX_COROUTINE_BYTES));
    size_t mapped = by_protection ? MAX_COROUTINE_BYTES : coroutine_bytes;
    CHECK(mmap(coroutine_base, mapped, PROT_READ | PROT_WRITE, flags, -1, 0) == coroutine_base);
    CHECK(mapped == coroutine_bytes || !mprotect(coroutine_base + coroutine_bytes, mapped - coroutine_bytes, PROT_NONE));
}

// Shrinks the stack with no call of munmap.
static void protect_top_of_coroutine_stack(void) {
    if (coroutine_bytes <= 192 * KIB) return;
    coroutine_bytes -= 64 * KIB;
    CHECK(!mprotect(coroutine_base + coroutine_bytes, 64 * KIB, PROT_NONE));
}

KEEP static void coroutine_a(void) { FOLLOW(coroutines_path), STAY(level); }
KEEP static void coroutine_b(void) { FOLLOW(coroutines_path), STAY(level); }

static void run_coroutine(const char *rest, void (*body)(void)) {
    static ucontext_t scheduler, coroutine;
    if (!coroutine_bytes || !random_below(150)) replace_coroutine_stack();
    else if (!random_below(150)) protect_top_of_coroutine_stack();
    char *outer_level = level;
    level = coroutine_base + 128 * KIB, coroutines_path = rest;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = coroutine_base, .ss_size = coroutine_bytes};
    coroutine.uc_link = &scheduler;
#ifdef __x86_64__
    // Where the unwind tables end, libunwind goes on by any frame pointer that it finds.
    coroutine.uc_mcontext.gregs[REG_RBP] = 0;
#endif
    makecontext(&coroutine, body, 0);
    swapcontext(&scheduler, &coroutine);
    level = outer_level;
}

KEEP static void in_coroutine_a(const char *rest) { run_coroutine(rest, coroutine_a); }
KEEP static void in_coroutine_b(const char *rest) { run_coroutine(rest, coroutine_b); }

// Libraries.

static void (*plugin_hop)(const char *, Hop *);

KEEP static void through_plugin(const char *rest) { plugin_hop(rest, follow), STAY(rest); }

// Running paths.

// Follows each of the paths in `text` this many times: a third in bursts, a third in turns, and a third at random.
KEEP static void run(const char *text, int repeats) {
    char copy[400], *paths[MAX_PATHS], *rest = strcpy(copy, text);
    unsigned count = 0, order[MAX_PATHS * REPEATS];
    while (rest) paths[count++] = strsep(&rest, " ");
    unsigned third = count * (repeats / 3);
    for (unsigned i = 0; i < third; i++) {
        order[i] = i / (repeats / 3), order[third + i] = i % count;
        unsigned *shuffled = order + 2 * third, other = random_below(i + 1);
        shuffled[i] = i == other ? 0 : shuffled[other], shuffled[other] = i % count;
    }
    level = (char *)((uintptr_t)copy & -4096) - 96 * KIB;
    for (unsigned i = 0; i < 3 * third; i++) FOLLOW(paths[order[i]]);
}

static const char THREADS_PATHS[] = "a b ab ba a=c b=c va";

KEEP static void *thread_a(void *seed) { return random_state = (uintptr_t)seed, run(THREADS_PATHS, 30), NULL; }
KEEP static void *thread_b(void *seed) { return random_state = (uintptr_t)seed, run(THREADS_PATHS, 30), NULL; }

// The C library hands an ended thread's stack to the next one, or unmaps it if it has too many.
static void run_threads(void) {
    for (uintptr_t round = 0; round < 8; round++) {
        pthread_t threads[3];
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        for (uintptr_t i = 0; i < COUNT(threads); i++) {
            pthread_attr_setstacksize(&attributes, (round / 2 % 2 ? 30 * KIB : KIB) * KIB);
            CHECK(!pthread_create(&threads[i], &attributes, (round + i) % 2 ? thread_a : thread_b, (void *)(3 * round + i)));
        }
        for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    }
}

static const char PLUGINS_PATHS[] = "ap bp apc bpc a=p b=pc";
static const char *const PLUGINS[] = {"./one.so", "./two.so", "./wide.so", "./one.so", "./wide.so", "./two.so"};
static pthread_barrier_t barrier;

// This thread's stacks are hot when another thread unloads their code.
KEEP static void *use_plugins(void *unused) {
    for (size_t i = 0; i < COUNT(PLUGINS); i++) {
        pthread_barrier_wait(&barrier);
        run(PLUGINS_PATHS, REPEATS / 2);
        pthread_barrier_wait(&barrier);
    }
    return unused;
}

static void run_plugins(void) {
    pthread_t thread;
    int reuses = 0;
    pthread_barrier_init(&barrier, NULL, 2);
    CHECK(!pthread_create(&thread, NULL, use_plugins, NULL));
    for (size_t i = 0; i < COUNT(PLUGINS); i++) {
        void *library = dlopen(PLUGINS[i], RTLD_NOW), *previous = plugin_hop;
        CHECK(library && (plugin_hop = dlsym(library, "plugin_hop")));
        reuses += previous == plugin_hop;
        pthread_barrier_wait(&barrier);
        run(PLUGINS_PATHS, REPEATS / 2);
        pthread_barrier_wait(&barrier);
        CHECK(!dlclose(library));
        forget_unloaded_code();
    }
    pthread_join(thread, NULL);
    // Another mapping may take the gap once in a while.
    CHECK(reuses >= 3);
}

int main(int count, char **arguments) {
    hops[0] = leaf, hops['a'] = small_a, hops['b'] = small_b, hops['c'] = small_c, hops['m'] = medium;
    hops['l'] = large, hops['o'] = over_a_page, hops['v'] = any_alloca, hops['='] = down_to_level;
    hops['g'] = realigned, hops['f'] = uses_frame_register, hops['r'] = recursion, hops['p'] = through_plugin;
    hops['s'] = signal_here, hops['S'] = signal_on_alternate_stack, hops['t'] = trap;
    hops['C'] = in_coroutine_a, hops['D'] = in_coroutine_b;
    handle_signals();
    const char *scene = count == 2 ? arguments[1] : "";
    if (!strcmp(scene, "threads")) run_threads();
    else if (!strcmp(scene, "plugins")) run_plugins();
    else run(scene, REPEATS);
}
#endif
