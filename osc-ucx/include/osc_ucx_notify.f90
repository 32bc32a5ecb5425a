! Notified access for osc-ucx, for programs that use mpi_f08. osc_ucx_notify.h says what each call does.
!
! Compile this file with the program, since each compiler has its own format for modules. It needs no library of osc-ucx.
module osc_ucx_notify
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  use mpi_f08
  implicit none
  private
  public :: MPIX_Win_notify_supported, MPIX_Win_set_num_notify, MPIX_Win_get_num_notify
  public :: MPIX_Win_get_notify_value, MPIX_Win_reset_notify_value, MPIX_Win_wait_notify_value
  public :: MPIX_Win_notify_threshold
  public :: MPIX_Put_notify, MPIX_Get_notify, MPIX_Accumulate_notify, MPIX_Get_accumulate_notify
  public :: MPIX_Rput_notify, MPIX_Rget_notify, MPIX_Raccumulate_notify, MPIX_Rget_accumulate_notify

  integer, parameter, public :: MPIX_ERR_RMA_NOTIFICATION = MPI_ERR_ARG

  ! The component's table of functions, and their arguments, as in the C header.
  integer, parameter :: SERVES = 1, PUT = 2, GET = 3, ACCUMULATE = 4, GET_ACCUMULATE = 5, SET_NUM = 6, GET_NUM = 7, &
                        GET_VALUE = 8, RESET_VALUE = 9, WAIT_VALUE = 10, THRESHOLD = 11, NOT_SERVED = -1
  type, bind(C) :: c_table
    type(c_funptr) :: functions(THRESHOLD)
  end type
  type(c_table), pointer :: table => null()

  type, bind(C) :: c_buffer
    type(c_ptr) :: address = c_null_ptr
    integer(c_int64_t) :: count = 0
    type(c_ptr) :: datatype = c_null_ptr
  end type

  type, bind(C) :: c_transfer
    type(c_buffer) :: origin, result
    integer(c_int) :: rank
    integer(c_int64_t) :: displacement, count
    type(c_ptr) :: datatype, op
    integer(c_int) :: counter, has_request
    type(c_ptr) :: request
  end type

  type :: buffer
    type(c_buffer) :: c
    logical :: is_one_block
  end type

  abstract interface
    integer(c_int) function on_window(win) bind(C)
      import
      type(c_ptr), value :: win
    end function
    integer(c_int) function on_transfer(win, transfer) bind(C)
      import
      type(c_ptr), value :: win
      type(c_transfer), intent(in) :: transfer
    end function
    integer(c_int) function on_number(win, number) bind(C)
      import
      type(c_ptr), value :: win
      integer(c_int), value :: number
    end function
    integer(c_int) function with_output(win, number, output) bind(C)
      import
      type(c_ptr), value :: win, output
      integer(c_int), value :: number
    end function
    integer(c_int) function with_value(win, number, least) bind(C)
      import
      type(c_ptr), value :: win
      integer(c_int), value :: number
      integer(c_int64_t), value :: least
    end function
    integer(c_int) function with_request(win, number, least, request) bind(C)
      import
      type(c_ptr), value :: win
      integer(c_int), value :: number
      integer(c_int64_t), value :: least
      type(c_ptr), intent(inout) :: request
    end function
  end interface

  ! Each is written out: gfortran forgets VALUE in a procedure that is declared by an abstract interface.
  interface
    type(c_ptr) function win_to_c(handle) bind(C, name='PMPI_Win_f2c')
      import
      integer(c_int), value :: handle
    end function
    type(c_ptr) function type_to_c(handle) bind(C, name='PMPI_Type_f2c')
      import
      integer(c_int), value :: handle
    end function
    type(c_ptr) function op_to_c(handle) bind(C, name='PMPI_Op_f2c')
      import
      integer(c_int), value :: handle
    end function
    integer(c_int) function request_from_c(handle) bind(C, name='PMPI_Request_c2f')
      import
      type(c_ptr), value :: handle
    end function
    ! A null handle searches the whole program.
    type(c_ptr) function dlsym(handle, name) bind(C)
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: name(*)
    end function
  end interface

contains

  ! The component stays once MPI_Init has loaded it, so threads that race here find the same table.
  logical function is_loaded()
    type(c_ptr) :: found
    if (.not. associated(table)) then
      found = dlsym(c_null_ptr, 'osc_ucx_notify_1' // c_null_char)
      if (c_associated(found)) call c_f_pointer(found, table)
    end if
    is_loaded = associated(table)
  end function

  subroutine refuse(name, win, class, why, ierror)
    character(*), intent(in) :: name, why
    type(MPI_Win), intent(in) :: win
    integer, intent(in) :: class
    integer, optional, intent(out) :: ierror
    write (error_unit, '(4a)') 'osc-ucx: ', name, ': ', why
    if (class /= MPI_ERR_WIN) then
      call MPI_Win_call_errhandler(win, class)
    else
      call MPI_Comm_call_errhandler(merge(MPI_COMM_WORLD, MPI_COMM_SELF, MPI_VERSION < 4), class)
    end if
    if (present(ierror)) ierror = class
  end subroutine

  subroutine conclude(name, win, code, ierror)
    character(*), intent(in) :: name
    type(MPI_Win), intent(in) :: win
    integer(c_int), intent(in) :: code
    integer, optional, intent(out) :: ierror
    if (code >= 0) then
      if (present(ierror)) ierror = code
    else if (.not. c_associated(win_to_c(win%MPI_VAL)) .or. win%MPI_VAL == MPI_WIN_NULL%MPI_VAL) then
      call refuse(name, win, MPI_ERR_WIN, 'the window is null', ierror)
    else
      call refuse(name, win, MPI_ERR_UNSUPPORTED_OPERATION, &
                  'osc-ucx does not serve this window, so it has no notified access', ierror)
    end if
  end subroutine

  type(c_ptr) function address_of(data)
    type(*), dimension(..), asynchronous, target, intent(in) :: data
    address_of = c_loc(data)
  end function

  type(buffer) function buffer_of(data, count, datatype)
    type(*), dimension(..), asynchronous, target, intent(in) :: data
    integer, intent(in) :: count
    type(MPI_Datatype), intent(in) :: datatype
    buffer_of = buffer(c_buffer(c_null_ptr, count, type_to_c(datatype%MPI_VAL)), size(data) <= 1 .or. is_contiguous(data))
    if (.not. buffer_of%is_one_block .or. size(data) == 0) return
    if (.not. c_associated(address_of(data), address_of(MPI_BOTTOM))) buffer_of%c%address = address_of(data)
  end function

  subroutine move(name, slot, win, origin, rank, displacement, count, datatype, counter, ierror, op, result, request)
    character(*), intent(in) :: name
    integer, intent(in) :: slot, rank, count, counter
    type(MPI_Win), intent(in) :: win
    type(buffer), intent(in) :: origin
    integer(MPI_ADDRESS_KIND), intent(in) :: displacement
    type(MPI_Datatype), intent(in) :: datatype
    integer, optional, intent(out) :: ierror
    type(MPI_Op), optional, intent(in) :: op
    type(buffer), optional, intent(in) :: result
    type(MPI_Request), optional, intent(out) :: request
    procedure(on_transfer), pointer :: run
    type(c_transfer) :: arguments
    type(c_ptr), target, volatile :: started
    integer(c_int) :: code
    logical :: are_blocks
    arguments = c_transfer(origin%c, c_buffer(), rank, displacement, count, type_to_c(datatype%MPI_VAL), c_null_ptr, &
                           counter, merge(1, 0, present(request)), c_loc(started))
    are_blocks = origin%is_one_block
    if (present(op)) arguments%op = op_to_c(op%MPI_VAL)
    if (present(result)) arguments%result = result%c
    if (present(result)) are_blocks = are_blocks .and. result%is_one_block
    if (present(request)) request = MPI_REQUEST_NULL
    if (.not. are_blocks) then
      call refuse(name, win, MPI_ERR_BUFFER, 'an array section has gaps: describe them with a datatype', ierror)
      return
    end if
    code = NOT_SERVED
    if (is_loaded()) then
      call c_f_procpointer(table%functions(slot), run)
      code = run(win_to_c(win%MPI_VAL), arguments)
    end if
    if (present(request) .and. code == MPI_SUCCESS) request%MPI_VAL = request_from_c(started)
    call conclude(name, win, code, ierror)
  end subroutine

  subroutine ask(name, slot, win, number, output, ierror)
    character(*), intent(in) :: name
    integer, intent(in) :: slot, number
    type(MPI_Win), intent(in) :: win
    type(c_ptr), value :: output
    integer, optional, intent(out) :: ierror
    procedure(with_output), pointer :: run
    integer(c_int) :: code
    code = NOT_SERVED
    if (is_loaded()) then
      call c_f_procpointer(table%functions(slot), run)
      code = run(win_to_c(win%MPI_VAL), number, output)
    end if
    call conclude(name, win, code, ierror)
  end subroutine

  subroutine MPIX_Win_notify_supported(win, flag, ierror)
    type(MPI_Win), intent(in) :: win
    logical, intent(out) :: flag
    integer, optional, intent(out) :: ierror
    procedure(on_window), pointer :: run
    flag = is_loaded()
    if (flag) call c_f_procpointer(table%functions(SERVES), run)
    if (flag) flag = run(win_to_c(win%MPI_VAL)) /= 0
    call conclude('MPIX_Win_notify_supported', win, merge(NOT_SERVED, MPI_SUCCESS, win == MPI_WIN_NULL), ierror)
  end subroutine

  subroutine MPIX_Win_set_num_notify(win, info, num_notifications, ierror)
    type(MPI_Win), intent(in) :: win
    type(MPI_Info), intent(in) :: info
    integer, intent(in) :: num_notifications
    integer, optional, intent(out) :: ierror
    procedure(on_number), pointer :: run
    integer(c_int) :: code
    associate (has_no_effect => info)
    end associate
    code = NOT_SERVED
    if (is_loaded()) then
      call c_f_procpointer(table%functions(SET_NUM), run)
      code = run(win_to_c(win%MPI_VAL), num_notifications)
    end if
    call conclude('MPIX_Win_set_num_notify', win, code, ierror)
  end subroutine

  subroutine MPIX_Win_get_num_notify(win, target_rank, num_notifications, ierror)
    type(MPI_Win), intent(in) :: win
    integer, intent(in) :: target_rank
    integer(c_int), target, intent(out) :: num_notifications
    integer, optional, intent(out) :: ierror
    call ask('MPIX_Win_get_num_notify', GET_NUM, win, target_rank, c_loc(num_notifications), ierror)
  end subroutine

  subroutine MPIX_Win_get_notify_value(win, notification_idx, value, ierror)
    type(MPI_Win), intent(in) :: win
    integer, intent(in) :: notification_idx
    integer(MPI_COUNT_KIND), target, intent(out) :: value
    integer, optional, intent(out) :: ierror
    call ask('MPIX_Win_get_notify_value', GET_VALUE, win, notification_idx, c_loc(value), ierror)
  end subroutine

  subroutine MPIX_Win_reset_notify_value(win, notification_idx, value, ierror)
    type(MPI_Win), intent(in) :: win
    integer, intent(in) :: notification_idx
    integer(MPI_COUNT_KIND), target, intent(out) :: value
    integer, optional, intent(out) :: ierror
    call ask('MPIX_Win_reset_notify_value', RESET_VALUE, win, notification_idx, c_loc(value), ierror)
  end subroutine

  subroutine MPIX_Win_wait_notify_value(win, notification_idx, value, ierror)
    type(MPI_Win), intent(in) :: win
    integer, intent(in) :: notification_idx
    integer(MPI_COUNT_KIND), intent(in) :: value
    integer, optional, intent(out) :: ierror
    procedure(with_value), pointer :: run
    integer(c_int) :: code
    code = NOT_SERVED
    if (is_loaded()) then
      call c_f_procpointer(table%functions(WAIT_VALUE), run)
      code = run(win_to_c(win%MPI_VAL), notification_idx, value)
    end if
    call conclude('MPIX_Win_wait_notify_value', win, code, ierror)
  end subroutine

  subroutine MPIX_Win_notify_threshold(win, notification_idx, value, request, ierror)
    type(MPI_Win), intent(in) :: win
    integer, intent(in) :: notification_idx
    integer(MPI_COUNT_KIND), intent(in) :: value
    type(MPI_Request), intent(out) :: request
    integer, optional, intent(out) :: ierror
    procedure(with_request), pointer :: run
    type(c_ptr) :: started
    integer(c_int) :: code
    code = NOT_SERVED
    request = MPI_REQUEST_NULL
    if (is_loaded()) then
      call c_f_procpointer(table%functions(THRESHOLD), run)
      code = run(win_to_c(win%MPI_VAL), notification_idx, value, started)
    end if
    if (code == MPI_SUCCESS) request%MPI_VAL = request_from_c(started)
    call conclude('MPIX_Win_notify_threshold', win, code, ierror)
  end subroutine

  subroutine MPIX_Put_notify(origin_addr, origin_count, origin_datatype, target_rank, target_disp, target_count, &
      target_datatype, notification_idx, win, ierror)
    type(*), dimension(..), asynchronous, target, intent(in) :: origin_addr
    integer, intent(in) :: origin_count, target_rank, target_count, notification_idx
    type(MPI_Datatype), intent(in) :: origin_datatype, target_datatype
    integer(MPI_ADDRESS_KIND), intent(in) :: target_disp
    type(MPI_Win), intent(in) :: win
    integer, optional, intent(out) :: ierror
    call move('MPIX_Put_notify', PUT, win, buffer_of(origin_addr, origin_count, origin_datatype), target_rank, &
        target_disp, target_count, target_datatype, notification_idx, ierror)
  end subroutine

  subroutine MPIX_Get_notify(origin_addr, origin_count, origin_datatype, target_rank, target_disp, target_count, &
      target_datatype, notification_idx, win, ierror)
    type(*), dimension(..), asynchronous, target :: origin_addr
    integer, intent(in) :: origin_count, target_rank, target_count, notification_idx
    type(MPI_Datatype), intent(in) :: origin_datatype, target_datatype
    integer(MPI_ADDRESS_KIND), intent(in) :: target_disp
    type(MPI_Win), intent(in) :: win
    integer, optional, intent(out) :: ierror
    call move('MPIX_Get_notify', GET, win, buffer_of(origin_addr, origin_count, origin_datatype), target_rank, &
        target_disp, target_count, target_datatype, notification_idx, ierror)
  end subroutine

  subroutine MPIX_Accumulate_notify(origin_addr, origin_count, origin_datatype, target_rank, target_disp, &
      target_count, target_datatype, op, notification_idx, win, ierror)
    type(*), dimension(..), asynchronous, target, intent(in) :: origin_addr
    integer, intent(in) :: origin_count, target_rank, target_count, notification_idx
    type(MPI_Datatype), intent(in) :: origin_datatype, target_datatype
    integer(MPI_ADDRESS_KIND), intent(in) :: target_disp
    type(MPI_Op), intent(in) :: op
    type(MPI_Win), intent(in) :: win
    integer, optional, intent(out) :: ierror
    call move('MPIX_Accumulate_notify', ACCUMULATE, win, buffer_of(origin_addr, origin_count, origin_datatype), &
        target_rank, target_disp, target_count, target_datatype, notification_idx, ierror, op=op)
  end subroutine

  subroutine MPIX_Get_accumulate_notify(origin_addr, origin_count, origin_datatype, result_addr, result_count, &
      result_datatype, target_rank, target_disp, target_count, target_datatype, op, notification_idx, win, ierror)
    type(*), dimension(..), asynchronous, target, intent(in) :: origin_addr
    type(*), dimension(..), asynchronous, target :: result_addr
    integer, intent(in) :: origin_count, result_count, target_rank, target_count, notification_idx
    type(MPI_Datatype), intent(in) :: origin_datatype, result_datatype, target_datatype
    integer(MPI_ADDRESS_KIND), intent(in) :: target_disp
    type(MPI_Op), intent(in) :: op
    type(MPI_Win), intent(in) :: win
    integer, optional, intent(out) :: ierror
    call move('MPIX_Get_accumulate_notify', GET_ACCUMULATE, win, buffer_of(origin_addr, origin_count, &
        origin_datatype), target_rank, target_disp, target_count, target_datatype, notification_idx, ierror, &
        op=op, result=buffer_of(result_addr, result_count, result_datatype))
  end subroutine

  subroutine MPIX_Rput_notify(origin_addr, origin_count, origin_datatype, target_rank, target_disp, target_count, &
      target_datatype, notification_idx, win, request, ierror)
    type(*), dimension(..), asynchronous, target, intent(in) :: origin_addr
    integer, intent(in) :: origin_count, target_rank, target_count, notification_idx
    type(MPI_Datatype), intent(in) :: origin_datatype, target_datatype
    integer(MPI_ADDRESS_KIND), intent(in) :: target_disp
    type(MPI_Win), intent(in) :: win
    type(MPI_Request), intent(out) :: request
    integer, optional, intent(out) :: ierror
    call move('MPIX_Rput_notify', PUT, win, buffer_of(origin_addr, origin_count, origin_datatype), target_rank, &
        target_disp, target_count, target_datatype, notification_idx, ierror, request=request)
  end subroutine

  subroutine MPIX_Rget_notify(origin_addr, origin_count, origin_datatype, target_rank, target_disp, target_count, &
      target_datatype, notification_idx, win, request, ierror)
    type(*), dimension(..), asynchronous, target :: origin_addr
    integer, intent(in) :: origin_count, target_rank, target_count, notification_idx
    type(MPI_Datatype), intent(in) :: origin_datatype, target_datatype
    integer(MPI_ADDRESS_KIND), intent(in) :: target_disp
    type(MPI_Win), intent(in) :: win
    type(MPI_Request), intent(out) :: request
    integer, optional, intent(out) :: ierror
    call move('MPIX_Rget_notify', GET, win, buffer_of(origin_addr, origin_count, origin_datatype), target_rank, &
        target_disp, target_count, target_datatype, notification_idx, ierror, request=request)
  end subroutine

  subroutine MPIX_Raccumulate_notify(origin_addr, origin_count, origin_datatype, target_rank, target_disp, &
      target_count, target_datatype, op, notification_idx, win, request, ierror)
    type(*), dimension(..), asynchronous, target, intent(in) :: origin_addr
    integer, intent(in) :: origin_count, target_rank, target_count, notification_idx
    type(MPI_Datatype), intent(in) :: origin_datatype, target_datatype
    integer(MPI_ADDRESS_KIND), intent(in) :: target_disp
    type(MPI_Op), intent(in) :: op
    type(MPI_Win), intent(in) :: win
    type(MPI_Request), intent(out) :: request
    integer, optional, intent(out) :: ierror
    call move('MPIX_Raccumulate_notify', ACCUMULATE, win, buffer_of(origin_addr, origin_count, origin_datatype), &
        target_rank, target_disp, target_count, target_datatype, notification_idx, ierror, op=op, request=request)
  end subroutine

  subroutine MPIX_Rget_accumulate_notify(origin_addr, origin_count, origin_datatype, result_addr, result_count, &
      result_datatype, target_rank, target_disp, target_count, target_datatype, op, notification_idx, win, &
      request, ierror)
    type(*), dimension(..), asynchronous, target, intent(in) :: origin_addr
    type(*), dimension(..), asynchronous, target :: result_addr
    integer, intent(in) :: origin_count, result_count, target_rank, target_count, notification_idx
    type(MPI_Datatype), intent(in) :: origin_datatype, result_datatype, target_datatype
    integer(MPI_ADDRESS_KIND), intent(in) :: target_disp
    type(MPI_Op), intent(in) :: op
    type(MPI_Win), intent(in) :: win
    type(MPI_Request), intent(out) :: request
    integer, optional, intent(out) :: ierror
    call move('MPIX_Rget_accumulate_notify', GET_ACCUMULATE, win, buffer_of(origin_addr, origin_count, &
        origin_datatype), target_rank, target_disp, target_count, target_datatype, notification_idx, ierror, &
        op=op, result=buffer_of(result_addr, result_count, result_datatype), request=request)
  end subroutine
end module
