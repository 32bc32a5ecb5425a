! Notified access for osc-ucx, for programs that use mpi_f08. osc_ucx_notify.h says what each call does.
!
! Compile this file with the program, since each compiler has its own format for modules. Link libosc_ucx_mpix.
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
    type(c_ptr) function info_to_c(handle) bind(C, name='PMPI_Info_f2c')
      import
      integer(c_int), value :: handle
    end function
    integer(c_int) function c_win_notify_supported(win, flag) bind(C, name='MPIX_Win_notify_supported')
      import
      type(c_ptr), value :: win
      integer(c_int), intent(out) :: flag
    end function
    integer(c_int) function c_win_set_num_notify(win, info, number) bind(C, name='MPIX_Win_set_num_notify')
      import
      type(c_ptr), value :: win, info
      integer(c_int), value :: number
    end function
    integer(c_int) function c_win_get_num_notify(win, rank, number) bind(C, name='MPIX_Win_get_num_notify')
      import
      type(c_ptr), value :: win
      integer(c_int), value :: rank
      integer(c_int), intent(out) :: number
    end function
    integer(c_int) function c_win_get_notify_value(win, counter, value) bind(C, name='MPIX_Win_get_notify_value')
      import
      type(c_ptr), value :: win
      integer(c_int), value :: counter
      integer(c_int64_t), intent(out) :: value
    end function
    integer(c_int) function c_win_reset_notify_value(win, counter, value) bind(C, name='MPIX_Win_reset_notify_value')
      import
      type(c_ptr), value :: win
      integer(c_int), value :: counter
      integer(c_int64_t), intent(out) :: value
    end function
    integer(c_int) function c_win_wait_notify_value(win, counter, value) bind(C, name='MPIX_Win_wait_notify_value')
      import
      type(c_ptr), value :: win
      integer(c_int), value :: counter
      integer(c_int64_t), value :: value
    end function
    integer(c_int) function c_win_notify_threshold(win, counter, value, request) &
        bind(C, name='MPIX_Win_notify_threshold')
      import
      type(c_ptr), value :: win
      integer(c_int), value :: counter
      integer(c_int64_t), value :: value
      type(c_ptr), intent(out) :: request
    end function
    integer(c_int) function c_put_notify(origin, origin_count, origin_type, rank, disp, count, datatype, counter, &
        win) bind(C, name='MPIX_Put_notify')
      import
      type(c_ptr), value :: origin, origin_type, datatype, win
      integer(c_int), value :: rank, counter
      integer(c_int64_t), value :: origin_count, count
      integer(c_intptr_t), value :: disp
    end function
    integer(c_int) function c_get_notify(origin, origin_count, origin_type, rank, disp, count, datatype, counter, &
        win) bind(C, name='MPIX_Get_notify')
      import
      type(c_ptr), value :: origin, origin_type, datatype, win
      integer(c_int), value :: rank, counter
      integer(c_int64_t), value :: origin_count, count
      integer(c_intptr_t), value :: disp
    end function
    integer(c_int) function c_accumulate_notify(origin, origin_count, origin_type, rank, disp, count, datatype, op, &
        counter, win) bind(C, name='MPIX_Accumulate_notify')
      import
      type(c_ptr), value :: origin, origin_type, datatype, op, win
      integer(c_int), value :: rank, counter
      integer(c_int64_t), value :: origin_count, count
      integer(c_intptr_t), value :: disp
    end function
    integer(c_int) function c_get_accumulate_notify(origin, origin_count, origin_type, result, result_count, &
        result_type, rank, disp, count, datatype, op, counter, win) bind(C, name='MPIX_Get_accumulate_notify')
      import
      type(c_ptr), value :: origin, origin_type, result, result_type, datatype, op, win
      integer(c_int), value :: rank, counter
      integer(c_int64_t), value :: origin_count, result_count, count
      integer(c_intptr_t), value :: disp
    end function
    integer(c_int) function c_rput_notify(origin, origin_count, origin_type, rank, disp, count, datatype, counter, &
        win, request) bind(C, name='MPIX_Rput_notify')
      import
      type(c_ptr), value :: origin, origin_type, datatype, win
      integer(c_int), value :: rank, counter
      integer(c_int64_t), value :: origin_count, count
      integer(c_intptr_t), value :: disp
      type(c_ptr), intent(out) :: request
    end function
    integer(c_int) function c_rget_notify(origin, origin_count, origin_type, rank, disp, count, datatype, counter, &
        win, request) bind(C, name='MPIX_Rget_notify')
      import
      type(c_ptr), value :: origin, origin_type, datatype, win
      integer(c_int), value :: rank, counter
      integer(c_int64_t), value :: origin_count, count
      integer(c_intptr_t), value :: disp
      type(c_ptr), intent(out) :: request
    end function
    integer(c_int) function c_raccumulate_notify(origin, origin_count, origin_type, rank, disp, count, datatype, op, &
        counter, win, request) bind(C, name='MPIX_Raccumulate_notify')
      import
      type(c_ptr), value :: origin, origin_type, datatype, op, win
      integer(c_int), value :: rank, counter
      integer(c_int64_t), value :: origin_count, count
      integer(c_intptr_t), value :: disp
      type(c_ptr), intent(out) :: request
    end function
    integer(c_int) function c_rget_accumulate_notify(origin, origin_count, origin_type, result, result_count, &
        result_type, rank, disp, count, datatype, op, counter, win, request) &
        bind(C, name='MPIX_Rget_accumulate_notify')
      import
      type(c_ptr), value :: origin, origin_type, result, result_type, datatype, op, win
      integer(c_int), value :: rank, counter
      integer(c_int64_t), value :: origin_count, result_count, count
      integer(c_intptr_t), value :: disp
      type(c_ptr), intent(out) :: request
    end function
  end interface

contains

  subroutine conclude(code, ierror)
    integer(c_int), intent(in) :: code
    integer, optional, intent(out) :: ierror
    if (present(ierror)) ierror = code
  end subroutine

  subroutine conclude_with_request(code, started, request, ierror)
    integer(c_int), intent(in) :: code
    type(c_ptr), intent(in) :: started
    type(MPI_Request), intent(out) :: request
    integer, optional, intent(out) :: ierror
    request = MPI_REQUEST_NULL
    if (code == MPI_SUCCESS) request%MPI_VAL = request_from_c(started)
    call conclude(code, ierror)
  end subroutine

  type(c_ptr) function address_of(data)
    type(*), dimension(..), asynchronous, target, intent(in) :: data
    address_of = c_loc(data)
  end function

  ! Fortran's MPI_BOTTOM is a variable, and that of C is null.
  type(c_ptr) function buffer_of(data)
    type(*), dimension(..), asynchronous, target, intent(in) :: data
    buffer_of = c_null_ptr
    if (size(data) == 0) return
    if (.not. c_associated(address_of(data), address_of(MPI_BOTTOM))) buffer_of = address_of(data)
  end function

  integer(c_int) function check_block(name, data, win) result(code)
    character(*), intent(in) :: name
    type(*), dimension(..), asynchronous, target, intent(in) :: data
    type(MPI_Win), intent(in) :: win
    code = MPI_SUCCESS
    if (size(data) <= 1 .or. is_contiguous(data)) return
    code = MPI_ERR_BUFFER
    write (error_unit, '(3a)') 'osc-ucx: ', name, ': an array section has gaps: describe them with a datatype'
    call MPI_Win_call_errhandler(win, code)
  end function

  subroutine MPIX_Win_notify_supported(win, flag, ierror)
    type(MPI_Win), intent(in) :: win
    logical, intent(out) :: flag
    integer, optional, intent(out) :: ierror
    integer(c_int) :: found
    call conclude(c_win_notify_supported(win_to_c(win%MPI_VAL), found), ierror)
    flag = found /= 0
  end subroutine

  subroutine MPIX_Win_set_num_notify(win, info, num_notifications, ierror)
    type(MPI_Win), intent(in) :: win
    type(MPI_Info), intent(in) :: info
    integer, intent(in) :: num_notifications
    integer, optional, intent(out) :: ierror
    call conclude(c_win_set_num_notify(win_to_c(win%MPI_VAL), info_to_c(info%MPI_VAL), num_notifications), ierror)
  end subroutine

  subroutine MPIX_Win_get_num_notify(win, target_rank, num_notifications, ierror)
    type(MPI_Win), intent(in) :: win
    integer, intent(in) :: target_rank
    integer(c_int), intent(out) :: num_notifications
    integer, optional, intent(out) :: ierror
    call conclude(c_win_get_num_notify(win_to_c(win%MPI_VAL), target_rank, num_notifications), ierror)
  end subroutine

  subroutine MPIX_Win_get_notify_value(win, notification_idx, value, ierror)
    type(MPI_Win), intent(in) :: win
    integer, intent(in) :: notification_idx
    integer(MPI_COUNT_KIND), intent(out) :: value
    integer, optional, intent(out) :: ierror
    call conclude(c_win_get_notify_value(win_to_c(win%MPI_VAL), notification_idx, value), ierror)
  end subroutine

  subroutine MPIX_Win_reset_notify_value(win, notification_idx, value, ierror)
    type(MPI_Win), intent(in) :: win
    integer, intent(in) :: notification_idx
    integer(MPI_COUNT_KIND), intent(out) :: value
    integer, optional, intent(out) :: ierror
    call conclude(c_win_reset_notify_value(win_to_c(win%MPI_VAL), notification_idx, value), ierror)
  end subroutine

  subroutine MPIX_Win_wait_notify_value(win, notification_idx, value, ierror)
    type(MPI_Win), intent(in) :: win
    integer, intent(in) :: notification_idx
    integer(MPI_COUNT_KIND), intent(in) :: value
    integer, optional, intent(out) :: ierror
    call conclude(c_win_wait_notify_value(win_to_c(win%MPI_VAL), notification_idx, value), ierror)
  end subroutine

  subroutine MPIX_Win_notify_threshold(win, notification_idx, value, request, ierror)
    type(MPI_Win), intent(in) :: win
    integer, intent(in) :: notification_idx
    integer(MPI_COUNT_KIND), intent(in) :: value
    type(MPI_Request), intent(out) :: request
    integer, optional, intent(out) :: ierror
    type(c_ptr) :: started
    integer(c_int) :: code
    code = c_win_notify_threshold(win_to_c(win%MPI_VAL), notification_idx, value, started)
    call conclude_with_request(code, started, request, ierror)
  end subroutine

  subroutine MPIX_Put_notify(origin_addr, origin_count, origin_datatype, target_rank, target_disp, target_count, &
      target_datatype, notification_idx, win, ierror)
    type(*), dimension(..), asynchronous, target, intent(in) :: origin_addr
    integer, intent(in) :: origin_count, target_rank, target_count, notification_idx
    type(MPI_Datatype), intent(in) :: origin_datatype, target_datatype
    integer(MPI_ADDRESS_KIND), intent(in) :: target_disp
    type(MPI_Win), intent(in) :: win
    integer, optional, intent(out) :: ierror
    integer(c_int) :: code
    code = check_block('MPIX_Put_notify', origin_addr, win)
    if (code == MPI_SUCCESS) code = c_put_notify(buffer_of(origin_addr), int(origin_count, c_int64_t), &
        type_to_c(origin_datatype%MPI_VAL), target_rank, target_disp, int(target_count, c_int64_t), &
        type_to_c(target_datatype%MPI_VAL), notification_idx, win_to_c(win%MPI_VAL))
    call conclude(code, ierror)
  end subroutine

  subroutine MPIX_Get_notify(origin_addr, origin_count, origin_datatype, target_rank, target_disp, target_count, &
      target_datatype, notification_idx, win, ierror)
    type(*), dimension(..), asynchronous, target :: origin_addr
    integer, intent(in) :: origin_count, target_rank, target_count, notification_idx
    type(MPI_Datatype), intent(in) :: origin_datatype, target_datatype
    integer(MPI_ADDRESS_KIND), intent(in) :: target_disp
    type(MPI_Win), intent(in) :: win
    integer, optional, intent(out) :: ierror
    integer(c_int) :: code
    code = check_block('MPIX_Get_notify', origin_addr, win)
    if (code == MPI_SUCCESS) code = c_get_notify(buffer_of(origin_addr), int(origin_count, c_int64_t), &
        type_to_c(origin_datatype%MPI_VAL), target_rank, target_disp, int(target_count, c_int64_t), &
        type_to_c(target_datatype%MPI_VAL), notification_idx, win_to_c(win%MPI_VAL))
    call conclude(code, ierror)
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
    integer(c_int) :: code
    code = check_block('MPIX_Accumulate_notify', origin_addr, win)
    if (code == MPI_SUCCESS) code = c_accumulate_notify(buffer_of(origin_addr), int(origin_count, c_int64_t), &
        type_to_c(origin_datatype%MPI_VAL), target_rank, target_disp, int(target_count, c_int64_t), &
        type_to_c(target_datatype%MPI_VAL), op_to_c(op%MPI_VAL), notification_idx, win_to_c(win%MPI_VAL))
    call conclude(code, ierror)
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
    integer(c_int) :: code
    code = check_block('MPIX_Get_accumulate_notify', origin_addr, win)
    if (code == MPI_SUCCESS) code = check_block('MPIX_Get_accumulate_notify', result_addr, win)
    if (code == MPI_SUCCESS) code = c_get_accumulate_notify(buffer_of(origin_addr), int(origin_count, c_int64_t), &
        type_to_c(origin_datatype%MPI_VAL), buffer_of(result_addr), int(result_count, c_int64_t), &
        type_to_c(result_datatype%MPI_VAL), target_rank, target_disp, int(target_count, c_int64_t), &
        type_to_c(target_datatype%MPI_VAL), op_to_c(op%MPI_VAL), notification_idx, win_to_c(win%MPI_VAL))
    call conclude(code, ierror)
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
    type(c_ptr) :: started
    integer(c_int) :: code
    code = check_block('MPIX_Rput_notify', origin_addr, win)
    if (code == MPI_SUCCESS) code = c_rput_notify(buffer_of(origin_addr), int(origin_count, c_int64_t), &
        type_to_c(origin_datatype%MPI_VAL), target_rank, target_disp, int(target_count, c_int64_t), &
        type_to_c(target_datatype%MPI_VAL), notification_idx, win_to_c(win%MPI_VAL), started)
    call conclude_with_request(code, started, request, ierror)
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
    type(c_ptr) :: started
    integer(c_int) :: code
    code = check_block('MPIX_Rget_notify', origin_addr, win)
    if (code == MPI_SUCCESS) code = c_rget_notify(buffer_of(origin_addr), int(origin_count, c_int64_t), &
        type_to_c(origin_datatype%MPI_VAL), target_rank, target_disp, int(target_count, c_int64_t), &
        type_to_c(target_datatype%MPI_VAL), notification_idx, win_to_c(win%MPI_VAL), started)
    call conclude_with_request(code, started, request, ierror)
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
    type(c_ptr) :: started
    integer(c_int) :: code
    code = check_block('MPIX_Raccumulate_notify', origin_addr, win)
    if (code == MPI_SUCCESS) code = c_raccumulate_notify(buffer_of(origin_addr), int(origin_count, c_int64_t), &
        type_to_c(origin_datatype%MPI_VAL), target_rank, target_disp, int(target_count, c_int64_t), &
        type_to_c(target_datatype%MPI_VAL), op_to_c(op%MPI_VAL), notification_idx, win_to_c(win%MPI_VAL), started)
    call conclude_with_request(code, started, request, ierror)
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
    type(c_ptr) :: started
    integer(c_int) :: code
    code = check_block('MPIX_Rget_accumulate_notify', origin_addr, win)
    if (code == MPI_SUCCESS) code = check_block('MPIX_Rget_accumulate_notify', result_addr, win)
    if (code == MPI_SUCCESS) code = c_rget_accumulate_notify(buffer_of(origin_addr), int(origin_count, c_int64_t), &
        type_to_c(origin_datatype%MPI_VAL), buffer_of(result_addr), int(result_count, c_int64_t), &
        type_to_c(result_datatype%MPI_VAL), target_rank, target_disp, int(target_count, c_int64_t), &
        type_to_c(target_datatype%MPI_VAL), op_to_c(op%MPI_VAL), notification_idx, win_to_c(win%MPI_VAL), started)
    call conclude_with_request(code, started, request, ierror)
  end subroutine
end module
