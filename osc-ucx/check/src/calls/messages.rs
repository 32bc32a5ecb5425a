//! Point-to-point calls.

use std::ffi::c_int;

use super::{follow, then};
use crate::call::{Active, Call, Data, Persistent};
use crate::mpi::{Comm, MPI_SUCCESS, Request, Status, Type};

/// Runs a call that fills in a status, which the checker needs even if the program does not.
unsafe fn with_status(given: *mut Status, call: impl FnOnce(*mut Status) -> c_int) -> (c_int, Status) {
    let mut own = Status::default();
    let status = if given.is_null() { &raw mut own } else { given };
    // SAFETY: the status is this function's or the program's.
    (call(status), unsafe { *status })
}

/// What a call receives: the buffer if it has one, the source, the tag and the communicator.
type Wanted = (Option<Data>, c_int, c_int, Comm);

/// Runs a call that receives a message, or takes it for a later `MPI_Mrecv`. `call` also tells whether one has come.
unsafe fn receive(
    call: &Call,
    (data, source, tag, comm): Wanted,
    status: *mut Status,
    run: impl FnOnce(*mut Status) -> (c_int, bool),
) -> c_int {
    let Some(receive) = call.receive(data, source, tag, comm) else { return run(status).0 };
    let receive = call.start_receive(receive, false);
    let mut has_come = false;
    // SAFETY: the status is the call's.
    let (code, status) = unsafe {
        with_status(status, |status| {
            let code;
            (code, has_come) = run(status);
            code
        })
    };
    if has_come {
        call.finish_receive(receive, &status)
    } else {
        call.withdraw(receive)
    }
    code
}

/// A message that is too long for its buffer has come all the same.
fn outcome(code: c_int) -> (c_int, bool) {
    (code, code == MPI_SUCCESS || code == ffi_headers::mpi::MPI_ERR_TRUNCATE)
}

/// A blocking receive would not serve the other ranks.
fn await_message(call: &Call, source: c_int, tag: c_int, comm: Comm) {
    if call.receive(None, source, tag, comm).is_some() && tag >= crate::mpi::MPI_ANY_TAG {
        call.wait(|| comm.has_message(source, tag).then_some(()));
    }
}

fn post_receive(
    call: &Call,
    (data, source, tag, comm): Wanted,
    forward: impl FnOnce() -> c_int,
) -> (c_int, Option<Active>) {
    let receive = call.receive(data, source, tag, comm).map(|receive| call.start_receive(receive, true));
    let code = forward();
    if code != MPI_SUCCESS {
        receive.into_iter().for_each(|receive| call.withdraw(receive));
        return (code, None);
    }
    (code, receive.map(Active::Receive))
}

/// The sending half of a call that also receives.
fn send(call: &Call, data: Data, rank: c_int, tag: c_int, comm: Comm) {
    call.send(data, rank, tag, comm, false).and_then(|send| call.start_send(&send, false));
}

/// Defines the blocking, nonblocking and persistent calls of a mode.
macro_rules! sends {
    ($($blocking:ident, $nonblocking:ident, $persistent:ident, is_synchronous: $is_synchronous:literal;)*) => {$(
        mpi_calls! {
            $blocking + c (from: usize, count: Count, datatype: Type, rank: c_int, tag: c_int, comm: Comm) =
                |call, forward| {
                let send = call.send(Data::new(from, count, datatype), rank, tag, comm, $is_synchronous);
                let sending = send.and_then(|send| call.start_send(&send, false));
                then(forward(), || sending.into_iter().for_each(|sending| call.finish_send(sending)))
            };
            $nonblocking + c (from: usize, count: Count, datatype: Type, rank: c_int, tag: c_int, comm: Comm,
                request: *mut Request) = |call, forward| {
                let send = call.send(Data::new(from, count, datatype), rank, tag, comm, $is_synchronous);
                let sending = send.and_then(|send| call.start_send(&send, true));
                follow(call, request, (forward(), sending.map(Active::Send)))
            };
            $persistent + c (from: usize, count: Count, datatype: Type, rank: c_int, tag: c_int, comm: Comm,
                request: *mut Request) = |call, forward| {
                then(forward(), || {
                    let send = call.send(Data::new(from, count, datatype), rank, tag, comm, $is_synchronous);
                    call.follow_persistent(*request, send.map_or(Persistent::Nothing, Persistent::Send));
                })
            };
        }
    )*};
}

sends! {
    Send, Isend, Send_init, is_synchronous: false;
    Bsend, Ibsend, Bsend_init, is_synchronous: false;
    Rsend, Irsend, Rsend_init, is_synchronous: false;
    Ssend, Issend, Ssend_init, is_synchronous: true;
}

mpi_calls! {
    Recv + c (to: usize, count: Count, datatype: Type, source: c_int, tag: c_int, comm: Comm, status: *mut Status) =
        |call, _forward, recv| {
        receive(call, (Some(Data::new(to, count, datatype)), source, tag, comm), status, |status| {
            await_message(call, source, tag, comm);
            outcome(recv(to, count, datatype, source, tag, comm, status))
        })
    };
    Irecv + c (to: usize, count: Count, datatype: Type, source: c_int, tag: c_int, comm: Comm,
        request: *mut Request) = |call, forward| {
        follow(call, request, post_receive(call, (Some(Data::new(to, count, datatype)), source, tag, comm), forward))
    };
    Recv_init + c (to: usize, count: Count, datatype: Type, source: c_int, tag: c_int, comm: Comm,
        request: *mut Request) = |call, forward| {
        then(forward(), || {
            let receive = call.receive(Some(Data::new(to, count, datatype)), source, tag, comm);
            call.follow_persistent(*request, receive.map_or(Persistent::Nothing, Persistent::Receive));
        })
    };

    Sendrecv + c (from: usize, n: Count, t: Type, rank: c_int, mark: c_int, to: usize, m: Count, u: Type, source: c_int,
        tag: c_int, comm: Comm, status: *mut Status) = |call, _forward, sendrecv| {
        send(call, Data::new(from, n, t), rank, mark, comm);
        receive(call, (Some(Data::new(to, m, u)), source, tag, comm), status, |status| {
            outcome(sendrecv(from, n, t, rank, mark, to, m, u, source, tag, comm, status))
        })
    };
    Sendrecv_replace + c (buffer: usize, n: Count, t: Type, rank: c_int, mark: c_int, source: c_int, tag: c_int,
        comm: Comm, status: *mut Status) = |call, _forward, sendrecv| {
        send(call, Data::new(buffer, n, t), rank, mark, comm);
        receive(call, (Some(Data::new(buffer, n, t)), source, tag, comm), status, |status| {
            outcome(sendrecv(buffer, n, t, rank, mark, source, tag, comm, status))
        })
    };
    Isendrecv + c (from: usize, n: Count, t: Type, rank: c_int, mark: c_int, to: usize, m: Count, u: Type,
        source: c_int, tag: c_int, comm: Comm, request: *mut Request) = |call, forward| {
        send(call, Data::new(from, n, t), rank, mark, comm);
        follow(call, request, post_receive(call, (Some(Data::new(to, m, u)), source, tag, comm), forward))
    };
    Isendrecv_replace + c (buffer: usize, n: Count, t: Type, rank: c_int, mark: c_int, source: c_int, tag: c_int,
        comm: Comm, request: *mut Request) = |call, forward| {
        send(call, Data::new(buffer, n, t), rank, mark, comm);
        follow(call, request, post_receive(call, (Some(Data::new(buffer, n, t)), source, tag, comm), forward))
    };

    Probe(source: c_int, tag: c_int, comm: Comm, status: *mut Status) = |call, _forward, probe| {
        await_message(call, source, tag, comm);
        let (code, status) = with_status(status, |status| probe(source, tag, comm, status));
        then(code, || _ = call.receive(None, source, tag, comm).inspect(|wanted| call.hear(wanted, &status, false)))
    };
    Iprobe(source: c_int, tag: c_int, comm: Comm, has_come: *mut c_int, status: *mut Status) = |call, _forward, probe| {
        let (code, status) = with_status(status, |status| probe(source, tag, comm, has_come, status));
        then(code, || if *has_come != 0 {
            call.receive(None, source, tag, comm).inspect(|wanted| call.hear(wanted, &status, false));
        })
    };
    Mprobe(source: c_int, tag: c_int, comm: Comm, message: usize, status: *mut Status) = |call, _forward, probe| {
        receive(call, (None, source, tag, comm), status, |status| {
            await_message(call, source, tag, comm);
            outcome(probe(source, tag, comm, message, status))
        })
    };
    Improbe(source: c_int, tag: c_int, comm: Comm, has_come: *mut c_int, message: usize, status: *mut Status) =
        |call, _forward, probe| {
        receive(call, (None, source, tag, comm), status, |status| {
            let code = probe(source, tag, comm, has_come, message, status);
            (code, code == MPI_SUCCESS && *has_come != 0)
        })
    };
    Mrecv + c (to: usize, count: Count, datatype: Type, message: usize, status: usize) = |call, forward| {
        then(forward(), || call.receives_matched(Data::new(to, count, datatype)))
    };
    Imrecv + c (to: usize, count: Count, datatype: Type, message: usize, request: usize) = |call, forward| {
        then(forward(), || call.receives_matched(Data::new(to, count, datatype)))
    };
}
