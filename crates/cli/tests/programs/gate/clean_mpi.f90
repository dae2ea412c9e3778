! Starts MPI with threads through the Fortran 2008 binding. With an argument, it loses a datatype.
program clean_mpi
  use mpi_f08
  type(MPI_Comm) :: comm
  type(MPI_Datatype) :: vector
  type(MPI_Request) :: request
  integer :: provided, one = 1, ranks
  call MPI_Init_thread(MPI_THREAD_MULTIPLE, provided)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm)
  call MPI_Type_vector(3, 1, 2, MPI_INTEGER, vector)
  call MPI_Type_commit(vector)
  call MPI_Iallreduce(one, ranks, 1, MPI_INTEGER, MPI_SUM, comm, request)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  call MPI_Comm_free(comm)
  if (command_argument_count() == 0) call MPI_Type_free(vector)
  call MPI_Finalize()
end program
