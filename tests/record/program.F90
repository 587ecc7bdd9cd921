! 6 all-reduces, and 6 messages from each rank, through the module that BINDING names.
program ring
  use BINDING
  implicit none
  integer :: rank, ranks, step, total, got, error
  REQUEST :: request
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  do step = 1, 6
    call MPI_Irecv(got, 1, MPI_INTEGER, MPI_ANY_SOURCE, step, MPI_COMM_WORLD, request, error)
    call MPI_Send(rank, 1, MPI_INTEGER, mod(rank + 1, ranks), step, MPI_COMM_WORLD, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    call MPI_Allreduce(got, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  end do
  if (rank == 0) print '(i0)', total
  call MPI_Finalize(error)
end program
