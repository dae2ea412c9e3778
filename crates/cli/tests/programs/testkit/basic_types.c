// MTestIsBasicDtype, from the kit's header, or with DECLARED from its library.
#include <mpi.h>
#ifndef DECLARED
#include <mtest_common.h>
#endif

int MTestIsBasicDtype(MPI_Datatype type);

int main(int count, char **arguments) {
    MPI_Datatype pair, copy;
    MPI_Init(&count, &arguments);
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_dup(MPI_INT, &copy);
    int is_right = MTestIsBasicDtype(MPI_INT) == 1 && MTestIsBasicDtype(MPI_DOUBLE_INT) == 1 && !MTestIsBasicDtype(pair) &&
                   !MTestIsBasicDtype(copy);
    MPI_Finalize();
    return !is_right;
}
