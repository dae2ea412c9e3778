// Built statically, so that it has no live file: waits for a line in the pipe `gate`, and then becomes its arguments.
#include <stdio.h>
#include <unistd.h>

int main(int, char **arguments) {
    fgetc(fopen("gate", "r"));
    return execv(arguments[1], arguments + 1);
}
