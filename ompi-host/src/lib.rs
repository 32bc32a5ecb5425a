//! Every call into Open MPI, and every difference between its versions.
