//! The one-sided protocols, free of UCX and Open MPI.
