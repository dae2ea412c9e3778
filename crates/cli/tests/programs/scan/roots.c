// Each case, named by the argument, keeps blocks from `kept` and loses those from `lost`, in one way.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#include "../../cases/keep.h"

#define IS(name) !strcmp(arguments[1], name)
#define HIDE(pointer) ((uintptr_t)(pointer) ^ 0x5555555555555555)

static void *volatile global;
static __thread void *volatile local;
static sem_t ready;
static volatile uintptr_t hidden;
static volatile int is_spinning;

KEEP void *kept(size_t size) { void *volatile block = calloc(1, size); return block; }
KEEP void *lost(size_t size) { void *volatile block = calloc(1, size); return block; }

// Clears what earlier calls have left below the caller's frame.
KEEP void scrub(void) { volatile char dead[32 << 10]; for (size_t i = 0; i < sizeof dead; i++) dead[i] = 0; }
// Leaves a lost block's address far down the stack.
KEEP void litter(void) { void *volatile dead[1024]; dead[0] = lost(100); (void)dead[0]; }
KEEP void hide_kept(void) { hidden = HIDE(kept(100)); }

static void start(void *(*routine)(void *), void *argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, routine, argument);
    sem_wait(&ready);
}

static void *spin_in_register(void *in_vector) {
    hide_kept(), scrub();
    sem_post(&ready);
#ifdef __x86_64__
    if (in_vector) __asm__ volatile("xor %2, %1; movq %1, %%xmm9; xor %1, %1; movl $1, %0; 1: jmp 1b" : "=m"(is_spinning) : "r"(hidden), "r"(HIDE(0)));
    __asm__ volatile("xor %2, %1; movl $1, %0; 1: jmp 1b" : "=m"(is_spinning) : "r"(hidden), "r"(HIDE(0)));
#else
    if (in_vector) __asm__ volatile("eor %1, %1, %2; fmov d9, %1; mov %1, #1; str %w1, %0; 1: b 1b" : "=m"(is_spinning) : "r"(hidden), "r"(HIDE(0)));
    __asm__ volatile("eor %1, %1, %2; str %w2, %0; 1: b 1b" : "=m"(is_spinning) : "r"(hidden), "r"(HIDE(0)));
#endif
    return NULL;
}

static void *sleep_with_signals_blocked(void *unused) {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, NULL);
    void *volatile block = kept(50);
    local = kept(50);
    litter(), sem_post(&ready);
    for (;;) pause();
    return block;
}

static void *end_with(void *result) {
    local = lost(100);
    litter();
    return result ? kept(100) : lost(100);
}

static void *take(void *argument) { for (void *volatile block = argument;; (void)block) pause(); }

static void *exit_later(void *main_thread) {
    void *volatile block = kept(100);
    pthread_join((pthread_t)main_thread, NULL);
    exit(!block);
}

// Keeps moving a table that has the only pointer to a block.
static void *resize(void *unused) {
    void **table = calloc(8, sizeof *table);
    table[5] = kept(25);
    sem_post(&ready);
    for (unsigned turn = 0;; turn++) table = realloc(table, 64 + turn * 7919 % 300000);
}

static ucontext_t outer, inner;
static void coroutine(void) { void *volatile block = kept(50); swapcontext(&inner, &outer); (void)block; }
static void exit_in_coroutine(void) { void *volatile block = kept(50); exit(!block); }

static void exit_in_handler(int signal) { exit_in_coroutine(); }

KEEP void raise_on(void *stack) {
    void *volatile block = kept(50);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = 256 << 10}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = exit_in_handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1), (void)block;
}

KEEP void run_coroutine(void (*routine)(void), void *stack) {
    void *volatile block = kept(50);
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack ? stack : calloc(1, 256 << 10), .ss_size = 256 << 10};
    makecontext(&inner, routine, 0);
    swapcontext(&outer, &inner);
    free(block);
}

KEEP void on_inner_stack(int is_handler) {
    char stack[256 << 10];
    is_handler ? raise_on(stack) : run_coroutine(exit_in_coroutine, stack);
}

KEEP void leave_by(void (*function)(int)) { void *volatile block = kept(100); function(!block); (void)block; }

KEEP void free_holders(void) {
    // More than a thread's cache takes, so that some go to a fast bin, and some sizes to the other bins.
    void *volatile *holders[20];
    for (int i = 0; i < 20; i++) (holders[i] = calloc(1, i < 18 ? 64 : 3000))[5] = lost(5);
    for (int i = 0; i < 20; i++) free((void *)holders[i]);
}

KEEP void in_case(char **arguments) {
    pthread_t thread;
    int access = PROT_READ | PROT_WRITE, private = MAP_PRIVATE | MAP_ANONYMOUS;
    if (IS("register") || IS("vector")) for (start(spin_in_register, IS("vector") ? "" : NULL); !is_spinning;) usleep(1000);
    if (IS("sleeper")) start(sleep_with_signals_blocked, NULL);
    if (IS("joined")) pthread_create(&thread, NULL, end_with, NULL), pthread_join(thread, NULL);
    if (IS("unjoined")) pthread_create(&thread, NULL, end_with, ""), usleep(300000);
    if (IS("newborn")) for (int i = 0; i < 10; i++) pthread_create(&thread, NULL, take, kept(10));
    if (IS("orphan")) litter(), pthread_create(&thread, NULL, exit_later, (void *)pthread_self()), pthread_exit(NULL);
    if (IS("resizing")) for (int i = 0; i < 4; i++) start(resize, NULL);
    if (IS("exit")) litter(), leave_by(exit);
    if (IS("_exit")) litter(), leave_by(_exit);
    if (IS("coroutine")) run_coroutine(exit_in_coroutine, NULL);
    if (IS("inner") || IS("handler")) on_inner_stack(IS("handler"));
    if (IS("suspended")) run_coroutine(coroutine, NULL);
    if (IS("freed")) free_holders();
    if (IS("forked")) {
        void *volatile *table = global = calloc(8, sizeof *table);
        if (fork() != 0) _exit(wait(NULL) < 0);
        table[7] = kept(100), free_holders();
    }
    // The chunk after each of these starts in its last word, and a bin or the arena's top points there.
    if (IS("bins")) { lost(1208); void *next = malloc(5000); lost(1208); free(next); }
    if (IS("slack")) { void **table = global = malloc(25); table[malloc_usable_size(table) / 8 - 1] = kept(100); }
    if (IS("raw")) *(void **)syscall(SYS_mmap, NULL, 4096, access, MAP_SHARED | MAP_ANONYMOUS, -1, 0) = kept(100);
    if (IS("break")) global = malloc(1), *(void **)sbrk(4096) = kept(100);
    if (IS("sealed")) { void **page = mmap(NULL, 4096, access, private, -1, 0); *page = kept(100); mprotect(page, 4096, PROT_READ); }
    if (IS("guarded")) { void **page = global = aligned_alloc(65536, 65536); *page = kept(100); mprotect(page, 65536, PROT_NONE); }
    if (IS("huge")) { void **table = calloc(1, 40 << 20); table[3 << 20] = kept(100); global = table + (4 << 20); }
    if (IS("empty")) global = (char *)kept(8) + 8;
    if (IS("environment")) putenv(strcpy(kept(100), "PATH=/bin"));
}

int main(int count, char **arguments) {
    sem_init(&ready, 0, 0);
    in_case(arguments);
}
