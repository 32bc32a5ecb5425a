//! What the `osc-ucx check` command and the checker's library agree on.

/// The variable that turns the checker on. It names a file, in which the checker leaves these marks.
pub const STATUS_VARIABLE: &str = "OSC_UCX_CHECK_STATUS";
/// The mark for having started.
pub const STARTED: char = 'S';
/// The mark for having told a finding.
pub const FOUND: char = 'R';
/// The mark for having compared all accesses.
pub const FINISHED: char = 'F';

/// The variable that holds the text of the suppression files.
pub const SUPPRESSIONS_VARIABLE: &str = "OSC_UCX_CHECK_SUPPRESSIONS";

/// The functions whose calls the linker is to hand to the checker's `__wrap_` functions.
pub const WRAPPED: &str = "\
    memcpy memmove memset __memcpy_chk __memmove_chk __memset_chk _gfortran_transfer_integer_write \
    _gfortran_transfer_real_write _gfortran_transfer_logical_write pthread_mutex_lock pthread_mutex_trylock \
    pthread_mutex_timedlock pthread_mutex_unlock pthread_rwlock_rdlock pthread_rwlock_tryrdlock \
    pthread_rwlock_timedrdlock pthread_rwlock_wrlock pthread_rwlock_trywrlock pthread_rwlock_timedwrlock \
    pthread_rwlock_unlock pthread_spin_lock pthread_spin_trylock pthread_spin_unlock sem_wait sem_trywait \
    sem_timedwait sem_post pthread_once pthread_barrier_init pthread_barrier_wait GOMP_parallel \
    GOMP_parallel_reductions GOMP_parallel_sections GOMP_parallel_loop_static GOMP_parallel_loop_dynamic \
    GOMP_parallel_loop_guided GOMP_parallel_loop_runtime GOMP_parallel_loop_nonmonotonic_dynamic \
    GOMP_parallel_loop_nonmonotonic_guided GOMP_parallel_loop_nonmonotonic_runtime \
    GOMP_parallel_loop_maybe_nonmonotonic_runtime GOMP_sections_start GOMP_sections_next GOMP_sections_end \
    GOMP_sections_end_cancel GOMP_barrier GOMP_barrier_cancel GOMP_loop_end GOMP_loop_end_cancel \
    GOMP_single_copy_start GOMP_single_copy_end GOMP_critical_start GOMP_critical_end GOMP_critical_name_start \
    GOMP_critical_name_end GOMP_atomic_start GOMP_atomic_end GOMP_ordered_start GOMP_ordered_end GOMP_doacross_post \
    GOMP_doacross_wait GOMP_task GOMP_taskloop GOMP_taskloop_ull GOMP_taskwait GOMP_taskwait_depend \
    GOMP_taskgroup_end omp_set_lock omp_unset_lock omp_test_lock omp_set_nest_lock omp_unset_nest_lock \
    omp_test_nest_lock omp_set_lock_ omp_unset_lock_ omp_test_lock_ omp_set_nest_lock_ omp_unset_nest_lock_ \
    omp_test_nest_lock_";
