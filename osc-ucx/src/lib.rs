//! MPI one-sided communication for Open MPI over UCX.
