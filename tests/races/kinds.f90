! Races in Fortran, marked as in kind.h. With an argument they are mended.
program kinds
  use mpi_f08
  implicit none
  integer, asynchronous :: cells(8), got(2), ones(2)
  integer :: rank
  logical :: is_mended
  type(MPI_Win) :: win
  character(16) :: text

  is_mended = command_argument_count() > 0
  cells = 0
  ones = 1
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Win_create(cells, 32_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win)
  call MPI_Win_fence(0, win)
  if (rank == 0) call MPI_Put(ones, 2, MPI_INTEGER, 1, 0_MPI_ADDRESS_KIND, 2, MPI_INTEGER, win) ! race operations
  if (is_mended) call MPI_Win_fence(0, win)
  if (rank == 2) call MPI_Get(got, 2, MPI_INTEGER, 1, 1_MPI_ADDRESS_KIND, 2, MPI_INTEGER, win) ! race operations
  call MPI_Win_fence(0, win)
  if (rank == 0) call MPI_Put(ones, 2, MPI_INTEGER, 2, 4_MPI_ADDRESS_KIND, 2, MPI_INTEGER, win) ! race print
  if (is_mended) call MPI_Win_fence(0, win)
  write (text, *) cells(6) ! race print flags
  call MPI_Win_fence(0, win)
  call MPI_Win_free(win)
  call MPI_Finalize()
end program
