// Allocates as many MiB as its argument says, and ends once the rank before it has left the file `ended-N`.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **arguments) {
    int rank;
    char earlier[32];
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Finalize();
    void *volatile block = malloc((size_t)atoi(arguments[1]) << 20);
    free(block);
    sprintf(earlier, "ended-%d", rank - 1);
    while (rank != 0 && access(earlier, F_OK) != 0) usleep(10000);
}
