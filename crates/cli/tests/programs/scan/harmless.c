// Gives the scan a way to harm the program, named by the argument. A handler that runs after the scan exits with 3 if it did.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define IS(name) !strcmp(arguments[1], name)

enum { SPARSE_BYTES = 64 << 20, SLEEPERS = 5 };

static char *volatile sparse[3];
static void *volatile global;
static int wake[2], woken;
static volatile int is_destroyed;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t threads[SLEEPERS];

static void *sleep_in(void *way) {
    struct pollfd watched = {wake[0], POLLIN};
    struct epoll_event event = {EPOLLIN};
    int poller = epoll_create1(0), result = 0;
    epoll_ctl(poller, EPOLL_CTL_ADD, wake[0], &event);
    switch ((long)way) {
    case 0: result = poll(&watched, 1, -1); break;
    case 1: result = epoll_wait(poller, &event, 1, 100000); break;
    case 2: result = ppoll(&watched, 1, &(struct timespec){100}, NULL); break;
    case 3: sleep(100); break;
    default: pause();
    }
    if (result != 1 && woken < 3) _exit(3);
    __atomic_fetch_add(&woken, 1, __ATOMIC_SEQ_CST);
    return NULL;
}

static void *block_everything(void *unused) {
    long all = -1;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all);
    for (;;) pause();
}

// Seems able to take any signal, and never runs a handler. The alarm ends a scan that keeps waiting for it.
static void *consume_everything(void *unused) {
    long all = ~(1L << (SIGALRM - 1));
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all);
    alarm(20);
    for (;;) syscall(SYS_rt_sigtimedwait, &all, NULL, NULL, sizeof all);
}

// Sleeps with too little stack left for a signal's frame.
static void *sleep_near_the_end(void *unused) {
    pthread_attr_t attributes;
    void *low;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes), pthread_attr_getstack(&attributes, &low, &size);
    pthread_attr_destroy(&attributes), poll(NULL, 0, 0);
    volatile char filler[(char *)&size - (char *)low - 512];
    for (;;) filler[0] = poll(NULL, 0, -1);
}

// Its alternate stack is gone, which does no harm until a signal is handled there.
static void *forget_signal_stack(void *spins) {
    void *stack = mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = 1 << 20}, NULL);
    for (;;) if (!spins) pause();
}

static void *write_too_much(void *unused) {
    static char zeros[1 << 20];
    _exit(write(wake[1], zeros, sizeof zeros) == sizeof zeros ? 2 : 3);
}

// Uses what is about to be destroyed, at a time that comes during the scan.
static void *tick(void *unused) {
    while (!is_destroyed) usleep(1000);
    usleep(100000);
    _exit(3);
}

// Has a lock that the end of the process needs.
static void *keep_locking(void *unused) {
    for (;;) pthread_mutex_lock(&lock), usleep(1000), pthread_mutex_unlock(&lock), usleep(1);
}

static void check(int status, void *unused) {
    if (errno != EDOM) _exit(3);
    if (is_destroyed) for (clock_t began = clock(); clock() - began < CLOCKS_PER_SEC / 10;) {}
    else pthread_mutex_lock(&lock), usleep(50000);
    for (int i = 0; i < 3 && sparse[i]; i++) {
        static unsigned char pages[SPARSE_BYTES / 4096];
        size_t page = getpagesize();
        // The first pages have a chunk's header, perhaps in a huge page.
        mincore((void *)((size_t)(sparse[i] + SPARSE_BYTES / 2) / page * page), SPARSE_BYTES / 4, pages);
        for (size_t j = 0; j < SPARSE_BYTES / 4 / page; j++) if (pages[j] & 1) _exit(3);
    }
    if (threads[0]) {
        // Longer than a thread is kept from a result that it should not see.
        usleep(1200000);
        if (write(wake[1], "", 1) != 1) _exit(3);
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
        // glibc's own use of the signal must still work.
        if (woken != 3 || setgid(getgid()) != 0) _exit(3);
    }
}

// Handlers run last to first, and this comes before any library's constructor.
static void register_check(void) { on_exit(check, NULL); }
__attribute__((section(".preinit_array"), used)) static void (*early)(void) = register_check;

static void forbid_queued_signals(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_tgsigqueueinfo, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}) != 0) _exit(2);
}

int main(int count, char **arguments) {
    pthread_t thread;
    int access = PROT_READ | PROT_WRITE;
    global = malloc(100), global = NULL;
    if (pipe(wake) != 0) return 2;
    if (IS("sleepers")) for (long way = 0; way < SLEEPERS; way++) pthread_create(&threads[way], NULL, sleep_in, (void *)way);
    if (IS("cramped")) pthread_create(&thread, NULL, sleep_near_the_end, NULL);
    if (IS("forgetful")) for (long spins = 0; spins < 2; spins++) pthread_create(&thread, NULL, forget_signal_stack, (void *)spins);
    if (IS("writer")) pthread_create(&thread, NULL, write_too_much, NULL);
    if (IS("ticker")) pthread_create(&thread, NULL, tick, NULL);
    if (IS("locker")) pthread_create(&thread, NULL, keep_locking, NULL);
    if (IS("deaf")) pthread_create(&thread, NULL, block_everything, NULL);
    if (IS("consumer")) pthread_create(&thread, NULL, consume_everything, NULL);
    if (IS("filter") || IS("inherited") || IS("wrap")) forbid_queued_signals();
    if (IS("wrap")) execvp(arguments[2], arguments + 2);
    if (IS("inherited")) execl(arguments[0], arguments[0], "threaded", NULL);
    if (IS("filter") || IS("threaded")) pthread_create(&thread, NULL, sleep_in, (void *)4);
    if (IS("sparse")) {
        sparse[0] = calloc(1, SPARSE_BYTES);
        sparse[1] = mmap(NULL, SPARSE_BYTES, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        sparse[2] = mmap(NULL, SPARSE_BYTES, access, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        for (int i = 0; i < 3; i++) sparse[i][0] = 1;
        // A read beyond the end of a file would bring SIGBUS.
        int file = open("short", O_RDWR | O_CREAT, 0600);
        if (ftruncate(file, 1 << 20) != 0) return 2;
        memset(mmap(NULL, 1 << 20, access, MAP_SHARED, file, 0), 1, 1 << 20);
        if (ftruncate(file, 1) != 0) return 2;
    }
    if (IS("descriptors")) setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
    if (IS("many")) for (long i = atol(arguments[2]); i > 0; i--) { void **node = malloc(8); *node = global; global = node; }
    usleep(200000);
    is_destroyed = IS("ticker");
    errno = EDOM;
}
