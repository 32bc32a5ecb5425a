//! Has no code: the build script of `ucx1-sys` leaves a whole UCX installation in its output directory.
