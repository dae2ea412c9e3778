// Starts a worker and ends it. The arguments say how, and what to exit with.
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(way) (strcmp(arguments[1], way) == 0)

int main(int, char **arguments) {
    int ready[2];
    if (pipe(ready)) return 1;
    pid_t worker = IS("--worker") ? 0 : fork();
    if (worker == 0) {
        if (!IS("--worker")) dup2(ready[1], 9);
        if (IS("exec")) execl("/proc/self/exe", arguments[0], "--worker", NULL);
        if (IS("other")) execlp("sh", "sh", "-c", "echo >&9; while :; do :; done", NULL);
        if (IS("killpg")) setpgid(0, 0);
        if (write(9, "", 1) != 1) return 1;
        if (IS("raise")) raise(SIGTERM);
        for (;;) pause();
    }
    char byte;
    if (read(ready[0], &byte, 1) != 1) return 1;
    if (IS("outside") && fork() == 0) _exit(kill(worker, SIGTERM));
    if (IS("raise") || IS("outside")) waitid(P_PID, worker, &(siginfo_t){0}, WEXITED | WNOWAIT);

    if (IS("killpg")) killpg(worker, SIGTERM);
    else if (IS("sigqueue")) sigqueue(worker, SIGTERM, (union sigval){0});
    else if (IS("pidfd")) syscall(SYS_pidfd_send_signal, syscall(SYS_pidfd_open, worker, 0), SIGTERM, NULL, 0);
    else kill(worker, IS("sigkill") ? SIGKILL : IS("sigusr1") ? SIGUSR1 : SIGTERM);
    while (wait(NULL) > 0) {}
    return atoi(arguments[2]);
}
