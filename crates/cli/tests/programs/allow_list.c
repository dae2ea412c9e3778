// Does a little of everything under a seccomp filter that kills it for a system call which is not listed.
//
// OURS lists the calls that memline's library may make, and THEIRS those that other code may make besides. The filter
// tells them apart by address, so the program first starts again with addresses that stay the same across an exec.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include "../cases/keep.h"
#include "lists.h"

#define LOAD(field, offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + offset)
#define ALLOW(number) BPF_JUMP(BPF_JMP | BPF_JEQ, number, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
#define KILL BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)

static unsigned long start, end;

static int find_recorder(struct dl_phdr_info *object, size_t, void *) {
    for (int index = 0; strstr(object->dlpi_name, "libmemline") && index < object->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[index];
        if (segment->p_flags & PF_X) start = object->dlpi_addr + segment->p_vaddr, end = start + segment->p_memsz;
    }
    return 0;
}

static int confine(void) {
    struct sock_filter rules[] = {
        LOAD(nr, 0), OURS
        LOAD(instruction_pointer, 4), BPF_JUMP(BPF_JMP | BPF_JEQ, start >> 32, 0, 4),
        LOAD(instruction_pointer, 0), BPF_JUMP(BPF_JMP | BPF_JGE, start, 0, 2), BPF_JUMP(BPF_JMP | BPF_JGE, end, 1, 0), KILL,
        LOAD(nr, 0), THEIRS KILL,
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

KEEP void site_deep(int depth) {
    if (depth) site_deep(depth - 1), site_deep(depth - 1);
    void *volatile block = malloc(100);
    free(block);
}

static void *work(void *) {
    site_deep(13);
    char *pages = mmap(NULL, 8 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    munmap(mremap(pages, 8 << 20, 16 << 20, MREMAP_MAYMOVE), 16 << 20);
    return NULL;
}

static int do_everything(char **child_arguments) {
    pthread_t threads[2];
    for (int round = 0; round < 2; round++) {
        for (int index = 0; index < 2; index++) pthread_create(&threads[index], NULL, work, NULL);
        for (int index = 0; index < 2; index++) pthread_join(threads[index], NULL);
    }
    int segment = shmget(IPC_PRIVATE, 4096, 0600), ready[2], never[2], status;
    shmdt(shmat(segment, NULL, 0)), shmctl(segment, IPC_RMID, NULL), sbrk(4096);
    munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, open("plugin.so", O_RDONLY), 0), 4096);
    if (!dlopen("libstdc++.so.6", RTLD_NOW) || !dlopen("./plugin.so", RTLD_NOW) || pipe(ready) || pipe(never)) return 1;

    pid_t child = fork();
    if (child == 0) {
        work(NULL);
        _exit(write(ready[1], "", 1) + read(never[0], &status, 1));
    }
    close(ready[1]);
    if (read(ready[0], &status, 1) != 1 || kill(child, SIGTERM) || wait(&status) != child || status != SIGTERM) return 2;
    if (posix_spawn(&child, child_arguments[0], NULL, NULL, child_arguments, environ)) return 3;
    return waitpid(child, &status, 0) != child || status != 0;
}

int main(int count, char **arguments) {
    char address[32], *next[] = {arguments[0], NULL, address, NULL};
    dl_iterate_phdr(find_recorder, NULL);
    snprintf(address, sizeof address, "%lx", start);
    if (count == 1) {
        personality(ADDR_NO_RANDOMIZE), next[1] = "confine";
    } else if (!strcmp(arguments[1], "confine")) {
        if (start && confine()) return 10;
        next[1] = "work";
    } else if (strcmp(arguments[2], address)) {
        return 11;
    } else {
        return strcmp(arguments[1], "work") ? 0 : (next[1] = "exit", do_everything(next));
    }
    return execv(arguments[0], next);
}
