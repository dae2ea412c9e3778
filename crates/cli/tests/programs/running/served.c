// Waits in epoll_wait for one letter at a time on standard input, and answers each with a line. It aborts at any EINTR.
// a keeps a block and renews its cache, l loses a block, o frees a block from its start, c has a child allocate,
// x has a child become this program and do so, e starts it again, and h says whether its calls lead where they did at its start.
// With the argument "seccomp", any call of flock kills it. With "hidden", nobody of its user may trace it.
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SITE(name, size) \
    __attribute__((noipa)) static void **name(void) { void *volatile block = calloc(1, size); return block; }
SITE(site_old, 4 << 20)
SITE(site_request, 1000)
SITE(site_cache, 5000)
SITE(site_lost, 700)
SITE(site_child, 3000)

void **requests, **cache, **old;

__attribute__((noipa)) static size_t entries(void) { return (size_t)malloc + (size_t)free; }

// No stale pointer is to stay in the dead part of the stack.
__attribute__((noipa)) static void lose(void) {
    site_lost();
    explicit_bzero(alloca(1 << 14), 1 << 14);
}

static void confine(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_flock, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code})) abort();
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    if (!strcmp(mode, "child")) return !site_child();
    if (!strcmp(mode, "seccomp")) confine();
    if (!strcmp(mode, "hidden")) prctl(PR_SET_DUMPABLE, 0);
    else prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    old = memset(site_old(), 1, 4 << 20);
    size_t first_entries = entries();
    int poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
    if (!strcmp(mode, "again") && write(1, "ok\n", 3) != 3) abort();
    for (char order;;) {
        if (epoll_wait(poller, &event, 1, -1) != 1) abort();
        if (read(0, &order, 1) != 1) return 0;
        if (order == 'a') {
            void **request = site_request();
            *request = requests, requests = request;
            free(cache), cache = site_cache();
        }
        if (order == 'e') execl(words[0], words[0], "again", NULL);
        if (order == 'l') lose();
        if (order == 'o') free(old), old = NULL;
        if ((order == 'c' || order == 'x') && !fork()) {
            if (order == 'x') execl(words[0], words[0], "child", NULL);
            exit(!site_child());
        }
        while (wait(NULL) > 0) {}
        if (write(1, order != 'h' || entries() == first_entries ? "ok\n" : "no\n", 3) != 3) abort();
    }
}
