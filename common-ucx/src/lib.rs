//! A safe UCX worker pool with thread-local workers and memory handles.
