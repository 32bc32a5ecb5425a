! Every call of the Fortran module, on two ranks. It stops with an error unless all is as expected.
program notified
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_ptr
  use mpi_f08
  use osc_ucx_notify
  implicit none
  integer(MPI_ADDRESS_KIND), parameter :: first = 0, second = 4, third = 8
  integer, pointer, volatile :: cells(:)
  type(c_ptr) :: base
  integer, volatile :: seen(4) = 0, old(2) = 0
  integer, asynchronous :: values(4) = [1, 2, 3, 4], five = 5
  integer(MPI_ADDRESS_KIND) :: address(1)
  integer(MPI_COUNT_KIND) :: value
  integer :: me, other, number, code
  logical :: is_supported
  type(MPI_Win) :: win
  type(MPI_Datatype) :: absolute
  type(MPI_Request) :: requests(5)

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, me)
  other = 1 - me
  call MPI_Win_allocate(36_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win)
  call c_f_pointer(base, cells, [9])
  cells = 0
  call MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN)
  call MPIX_Win_notify_supported(win, is_supported)
  call MPIX_Win_set_num_notify(win, MPI_INFO_NULL, 2 + me, code)
  if (.not. is_supported) then
    if (code /= MPI_ERR_UNSUPPORTED_OPERATION) error stop 'another component gave no error'
    print '(a)', 'not supported'
  else
    call MPIX_Win_get_num_notify(win, other, number)
    if (code /= MPI_SUCCESS .or. number /= 2 + other) error stop 'the number of counters'
    call use_counters()
    print '(a)', 'notified'
  end if
  call MPI_Win_free(win)
  call MPI_Finalize()

contains

  subroutine use_counters()
    call MPI_Get_address(values(3), address(1))
    call MPI_Type_create_hindexed(1, [2], address, MPI_INTEGER, absolute)
    call MPI_Type_commit(absolute)
    call MPI_Win_lock_all(0, win)
    call MPIX_Put_notify(values, 4, MPI_INTEGER, other, first, 4, MPI_INTEGER, 0, win)
    call MPIX_Accumulate_notify(five, 1, MPI_INTEGER, other, third, 1, MPI_INTEGER, MPI_SUM, 0, win)
    call MPIX_Get_accumulate_notify(five, 1, MPI_INTEGER, old(1), 1, MPI_INTEGER, other, third, 1, MPI_INTEGER, &
                                    MPI_SUM, 0, win)
    call MPIX_Win_wait_notify_value(win, 0, 3_MPI_COUNT_KIND)
    if (any(cells(1:4) /= values)) error stop 'the put'
    call MPI_Win_flush(other, win)
    call MPIX_Get_notify(seen(1:2), 2, MPI_INTEGER, other, first, 2, MPI_INTEGER, 1, win)
    call MPIX_Rget_notify(seen(3:4), 2, MPI_INTEGER, other, first + 2, 2, MPI_INTEGER, 1, win, requests(1))
    call MPIX_Rput_notify(MPI_BOTTOM, 1, absolute, other, second, 2, MPI_INTEGER, 1, win, requests(2))
    call MPIX_Raccumulate_notify(five, 1, MPI_INTEGER, other, third, 1, MPI_INTEGER, MPI_SUM, 1, win, requests(3))
    call MPIX_Rget_accumulate_notify(five, 1, MPI_INTEGER, old(2), 1, MPI_INTEGER, other, third, 1, MPI_INTEGER, &
                                     MPI_PROD, 1, win, requests(4))
    call MPIX_Win_notify_threshold(win, 1, 5_MPI_COUNT_KIND, requests(5))
    call MPI_Waitall(5, requests, MPI_STATUSES_IGNORE)
    if (any(cells(5:9) /= [3, 4, 0, 0, 75])) error stop 'the request forms'
    call MPIX_Put_notify(values(1:4:2), 2, MPI_INTEGER, other, first, 2, MPI_INTEGER, 0, win, code)
    if (code /= MPI_ERR_BUFFER) error stop 'a section with gaps was taken'
    call MPIX_Put_notify(values, 1, MPI_INTEGER, other, first, 1, MPI_INTEGER, 3, win, code)
    if (code /= MPIX_ERR_RMA_NOTIFICATION) error stop 'a bad counter was taken'
    call MPI_Win_unlock_all(win)
    if (any(seen /= values) .or. any(old /= [5, 15])) error stop 'the results'
    call MPIX_Win_reset_notify_value(win, 1, value)
    if (value /= 5) error stop 'the reset'
    call MPIX_Win_get_notify_value(win, 1, value)
    if (value /= 0) error stop 'the value after the reset'
    call MPI_Type_free(absolute)
  end subroutine
end program
