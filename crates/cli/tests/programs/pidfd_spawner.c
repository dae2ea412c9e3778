// Starts itself through glibc 2.39's spawn calls with no environment, and a static program too if it is given one.
#define _GNU_SOURCE
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>
#include "../cases/keep.h"

SITE(site_child, 700)

static int finish(int child) {
    siginfo_t end;
    return waitid(P_PIDFD, child, &end, WEXITED) ? -1 : end.si_status;
}

int main(int count, char **arguments) {
    char *none[] = {NULL}, *exits[] = {"child", "exit", NULL}, *waits[] = {arguments[0], "wait", NULL}, byte;
    int child, ready[2];
    if (count > 1 && !strcmp(arguments[1], "exit")) return site_child(), 5;
    if (count > 1 && !strcmp(arguments[1], "wait")) return write(9, "", 1), pause();
    if (count > 1) return pidfd_spawn(&child, arguments[1], NULL, NULL, exits, none) || finish(child) < 0;

    if (pidfd_spawn(&child, "./missing", NULL, NULL, exits, none) == 0) return 1;
    if (pidfd_spawn(&child, arguments[0], NULL, NULL, exits, none) || finish(child) != 5) return 2;
    if (setenv("PATH", ".", 1) || pidfd_spawnp(&child, "program", NULL, NULL, exits, none) || finish(child) != 5) return 3;
    if (pipe(ready) || dup2(ready[1], 9) < 0 || pidfd_spawn(&child, arguments[0], NULL, NULL, waits, none)) return 4;
    return read(ready[0], &byte, 1) != 1 || pidfd_send_signal(child, SIGTERM, NULL, 0) || finish(child) != SIGTERM;
}
