// Maps, moves and unmaps through `syscall`, and makes other calls through it that must go on working.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include "../cases/keep.h"

#define UNIT 65536L
#define CHECK(condition) if (!(condition)) exit(__LINE__)

KEEP char *site_anonymous(void) {
    char *volatile start = (char *)syscall(SYS_mmap, 0L, 10 * UNIT, 3L, (long)(MAP_PRIVATE | MAP_ANONYMOUS), -1L, 0L);
    return start;
}

KEEP char *site_moved(char *old) {
    char *volatile start = (char *)syscall(SYS_mremap, old, 8 * UNIT, 20 * UNIT, (long)MREMAP_MAYMOVE);
    return start;
}

// The offset is the one argument that x86-64 passes on the stack.
KEEP char *site_file(int file) {
    char *volatile start = (char *)syscall(SYS_mmap, 0L, UNIT, 1L, (long)MAP_SHARED, (long)file, UNIT);
    return start;
}

KEEP char *site_segment(int id) {
    char *volatile start = (char *)syscall(SYS_shmat, (long)id, 0L, 0L);
    return start;
}

int main(void) {
    char *start = site_anonymous();
    CHECK(syscall(SYS_munmap, start, 2 * UNIT) == 0);
    CHECK(munmap(site_moved(start + 2 * UNIT), 5 * UNIT) == 0);

    int file = memfd_create("file", 0), id = shmget(IPC_PRIVATE, 3 * UNIT, 0600), word = 0, status;
    CHECK(pwrite(file, "x", 1, UNIT) == 1 && *site_file(file) == 'x');
    start = site_segment(id);
    shmctl(id, IPC_RMID, NULL);
    CHECK(syscall(SYS_shmdt, start) == 0);

    CHECK(syscall(SYS_munmap, 1L, UNIT) == -1 && errno == EINVAL);
    CHECK(syscall(SYS_futex, &word, FUTEX_WAIT, 1, NULL, NULL, 0) == -1 && errno == EAGAIN);
    if (syscall(SYS_clone, (long)SIGCHLD, 0L, 0L, 0L, 0L) == 0) _exit(7);
    CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 7);
}
