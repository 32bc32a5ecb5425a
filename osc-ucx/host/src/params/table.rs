//! Every MCA parameter: its name after `osc_ucx_`, its type and default, and its help text.

use std::ffi::CStr;

/// A type and a default. The stock component's parameters have its types, since on 5.0 both share them.
#[derive(Clone, Copy)]
pub enum Kind {
    Bool(bool),
    Int(i32),
    Unsigned(u32),
    Text(&'static CStr),
}

pub struct Parameter {
    pub name: &'static CStr,
    pub default: Kind,
    pub help: &'static CStr,
}

const fn parameter(name: &'static CStr, default: Kind, help: &'static CStr) -> Parameter {
    Parameter { name, default, help }
}

pub const DEFAULT_PRIORITY: u32 = 60;

#[rustfmt::skip]
pub const OSC: &[Parameter] = &[
    parameter(c"route", Kind::Text(c"auto"),
        c"How to reach other ranks: auto, or forced, on the same host too, to message (UCX active messages) or \
          rdma (native put and get)"),
    parameter(c"atomic_domain", Kind::Text(c"auto"),
        c"Who performs atomic operations and takes locks: auto, cpu, nic or mixed. The last two imply the rdma route"),
    parameter(c"async_progress", Kind::Bool(true),
        c"Serve other ranks from a thread while this one computes. The info key osc_ucx_async_progress \
          overrides it"),
    parameter(c"memory_pool", Kind::Bool(false),
        c"Serve MPI_Alloc_mem from shared memory, so that ranks on the same host can map windows over it. One call \
          asks for that with the info key mpool_hints set to mpool=osc_ucx"),
    parameter(c"huge_pages", Kind::Text(c"auto"),
        c"Which large windows over memory from MPI get huge pages: those whose pages are resident (auto), all, for \
          which their memory is taken at once (true), or none (false). The info key osc_ucx_huge_pages \
          overrides it"),
    parameter(c"eager_locks", Kind::Bool(true),
        c"MPI_Win_lock and MPI_Win_lock_all hold their locks on return. If false, a lock on another host may be \
          taken as late as its first operation. The info key osc_ucx_eager_locks overrides it"),
    parameter(c"rules", Kind::Text(c"auto"),
        c"A call that MPI forbids but that has one safe meaning gets its error (strict), is carried out with a \
          warning (tolerant), or is carried out unless the program has set an error handler (auto)"),
    parameter(c"synchronous", Kind::Bool(false),
        c"Complete every operation at its origin and its target before its call returns. It is slow, and shows whether \
          a wrong result comes from a missing flush"),
    parameter(c"shared_memory", Kind::Bool(true),
        c"Reach ranks on the same host through shared memory, and not through UCX"),
    parameter(c"cross_memory", Kind::Bool(true),
        c"Use cross-memory attach for created and dynamic windows on the same host"),
    parameter(c"stall_seconds", Kind::Text(c"300"),
        c"Report what a rank waits for after this many seconds in one wait, or of polling one word; 0 turns the \
          report off"),
    parameter(c"abort_on_deadlock", Kind::Bool(false),
        c"End the job when stall reports have proven a deadlock that no other thread could end"),
    parameter(c"only_mpi4py", Kind::Bool(false),
        c"For the Python package: all processes have it, spawned ones too, so it need not find out"),
    parameter(c"summary", Kind::Text(c"none"),
        c"Print each rank's counters at finalize: none, text or json"),
    parameter(c"summary_file", Kind::Text(c""),
        c"Append the summary to this file, instead of standard error"),
    parameter(c"report", Kind::Bool(false),
        c"Print one report on the whole job at finalize: its time in one-sided calls, its windows and targets, and advice"),
    parameter(c"report_file", Kind::Text(c"osc-ucx-report.json"),
        c"The file, shared by all hosts, to which the ranks append their records for that report. Alone, it turns the \
          report on"),
    parameter(c"stream_credit", Kind::Text(c"4194304"),
        c"The bytes that messages of one window to one target may have unacknowledged. Raise it for a fast link with a \
          long delay"),
    parameter(c"process_credit", Kind::Text(c"33554432"),
        c"The same for all windows and targets of a process together"),
    parameter(c"native_block_size", Kind::Text(c"2048"),
        c"On the rdma route, data whose blocks average fewer bytes than this is packed, and not moved block by block"),
    parameter(c"ring_patience_ns", Kind::Text(c"4000"),
        c"How long an origin leaves a batch to a target on its host, before it applies it by cross-memory attach"),
    parameter(c"offer_patience_trips", Kind::Text(c"4"),
        c"In the mixed domain, how many round trips an origin waits for the target's CPU, before it applies an \
          accumulate natively. With 0, only what gets no flush is sent to the target"),
    parameter(c"spin_ns", Kind::Text(c"100000"),
        c"How long a wait spins before it starts to give up the CPU now and then"),
    parameter(c"priority", Kind::Unsigned(DEFAULT_PRIORITY),
        c"Priority among the osc components. From 60 up it is raised by 100, above osc/sm and osc/rdma"),
    parameter(c"no_locks", Kind::Bool(false),
        c"Promise that no window is locked. The info key of the same name overrides it"),
    parameter(c"acc_single_intrinsic", Kind::Bool(false),
        c"Promise that each accumulate is on one element of a predefined type, so that it needs no lock. The info \
          key of the same name overrides it"),
    parameter(c"enable_wpool_thread_multiple", Kind::Bool(true),
        c"Under MPI_THREAD_MULTIPLE, give each thread its own UCX worker for native put and get"),
    parameter(c"outstanding_ops_flush_threshold", Kind::Int(64),
        c"Flush an endpoint after this many native operations are outstanding on it"),
    parameter(c"backing_directory", Kind::Text(c""),
        c"Back shared memory with nameless files in this directory, instead of anonymous memory"),
    parameter(c"enable_nonblocking_accumulate", Kind::Bool(false),
        c"Accepted for the stock component's job scripts; no effect"),
];

/// Named `opal_common_ucx_NAME` and shared with pml/ucx; `osc_ucx_NAME` is a synonym.
#[rustfmt::skip]
pub const COMMON: &[Parameter] = &[
    parameter(c"verbose", Kind::Int(0),
        c"1 reports each window's routes and atomic domain, and why the component declined a window"),
    parameter(c"progress_iterations", Kind::Int(100),
        c"How many times a wait polls UCX for each call of Open MPI's progress engine"),
    parameter(c"opal_mem_hooks", Kind::Bool(true),
        c"Tell UCX of unmapped memory through Open MPI's hooks, instead of UCX's own"),
    parameter(c"tls", Kind::Text(c"rc_verbs,ud_verbs,rc_mlx5,dc_mlx5,ud_mlx5,cuda_ipc,rocm_ipc"),
        c"Transports that pml/ucx needs; no effect on osc/ucx, which runs on any (UCX_TLS chooses them)"),
    parameter(c"devices", Kind::Text(c"mlx*"),
        c"Devices that pml/ucx prefers; no effect on osc/ucx, which runs on any (UCX_NET_DEVICES chooses them)"),
];
