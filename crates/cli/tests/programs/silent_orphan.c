// Leaves a child that has passed no hook, as any child is just after its fork. The child allocates once the pipe `go` is opened.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
#include "../cases/keep.h"

SITE(site_later, 2000)
static char stack[1 << 20] __attribute__((aligned(16)));

static int child(void *unused) {
    char order;
    close(2);
    if (read(open("go", O_RDONLY), &order, 1) == 1) site_later();
    exit(0);
}

int main(void) { return clone(child, stack + sizeof stack, SIGCHLD, NULL) < 0; }
