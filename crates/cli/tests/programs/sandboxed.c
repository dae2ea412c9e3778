// Keeps 5,000 bytes. Given a folder, it then hides that and runs a shell.
#include <stdlib.h>
#include <sys/mount.h>

__attribute__((noipa, optimize("O0"))) void *inside(void) { return malloc(5000); }

int main(int count, char **arguments) {
    return !inside() || (count > 1 && (mount("none", arguments[1], "tmpfs", 0, NULL) || system("exit 0")));
}
