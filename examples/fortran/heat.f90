! Heat flow around a ring that is split over the images. Each step puts one cell into each neighbour's halo.
! A sine wave decays by a known factor at each step, which checks the result.
!
!     caf heat.f90 -o heat && scripts/mpirun -n 2 ./heat
program heat
  use iso_fortran_env, only: real64
  implicit none
  integer, parameter :: cells = 100, steps = 500
  real(real64), parameter :: rate = 0.25_real64, pi = acos(-1.0_real64)
  real(real64) :: u(0:cells + 1)[*], wave(cells), angle, decay, error
  integer :: me, left, right, i, step

  me = this_image()
  left = modulo(me - 2, num_images()) + 1
  right = modulo(me, num_images()) + 1
  angle = 2 * pi / (cells * num_images())
  wave = [(sin(angle * ((me - 1) * cells + i)), i = 1, cells)]
  u(1:cells) = wave

  do step = 1, steps
    sync all
    u(0)[right] = u(cells)
    u(cells + 1)[left] = u(1)
    sync all
    u(1:cells) = u(1:cells) + rate * (u(0:cells - 1) - 2 * u(1:cells) + u(2:cells + 1))
  end do

  decay = (1 - 2 * rate * (1 - cos(angle)))**steps
  error = maxval(abs(u(1:cells) - decay * wave))
  if (.not. error < 1e-12_real64) error stop 'the wave has the wrong shape'
  if (me == 1) print '(a,i0,a,f8.6)', 'after ', steps, ' steps the amplitude is ', decay
end program
