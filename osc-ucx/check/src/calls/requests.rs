//! Starting, testing and freeing requests. A wait is a loop of tests, between which the other ranks are served.

use std::ffi::c_int;

use ffi_headers::mpi::{MPI_ERR_IN_STATUS, MPI_UNDEFINED};
use ompi_host::pmpi;

use super::{array, then};
use crate::call::Call;
use crate::mpi::{MPI_SUCCESS, Request, Status};

/// Which of its requests a call completes, with its places for saying so.
#[derive(Clone, Copy)]
enum Which {
    One,
    All,
    Any { index: *mut c_int },
    Some { count: *mut c_int, indices: *mut c_int },
}

/// Tests once. Returns MPI's code, and the completed requests in the order of their statuses if a wait would end now.
unsafe fn test(
    which: Which,
    size: c_int,
    requests: *mut Request,
    flag: *mut c_int,
    statuses: *mut Status,
) -> (c_int, Option<Vec<usize>>) {
    let requests = requests.cast();
    // SAFETY: the arguments are those of the program's call. After an error other than a request's, no answer is read.
    unsafe {
        let code = match which {
            Which::One => pmpi!(PMPI_Test(requests, flag, statuses)),
            Which::All => pmpi!(PMPI_Testall(size, requests, flag, statuses)),
            Which::Any { index } => pmpi!(PMPI_Testany(size, requests, index, flag, statuses)),
            Which::Some { count, indices } => pmpi!(PMPI_Testsome(size, requests, count, indices, statuses)),
        };
        let has_answer = [MPI_SUCCESS, MPI_ERR_IN_STATUS, ffi_headers::mpi::MPI_ERR_TRUNCATE].contains(&code);
        let completed = match which {
            _ if !has_answer => Some(Vec::new()),
            Which::One | Which::All => (*flag != 0).then(|| (0..size as usize).collect()),
            Which::Any { index } => (*flag != 0).then(|| usize::try_from(*index).into_iter().collect()),
            Which::Some { count, .. } if *count == MPI_UNDEFINED => Some(Vec::new()),
            Which::Some { count, indices } => {
                (*count > 0).then(|| array(indices, *count).iter().map(|&index| index as usize).collect())
            }
        };
        (code, completed.or((code != MPI_SUCCESS).then(Vec::new)))
    }
}

/// `flag` is that of a test, and `None` for a wait.
unsafe fn complete(
    call: &Call,
    which: Which,
    size: c_int,
    requests: *mut Request,
    flag: Option<*mut c_int>,
    statuses: *mut Status,
) -> c_int {
    // SAFETY: the arguments are those of the program's call. A status is read only for a request that has completed.
    unsafe {
        let handles = array(requests, size).to_vec();
        let mut own_statuses = vec![Status::default(); if statuses.is_null() { handles.len().max(1) } else { 0 }];
        let statuses = if statuses.is_null() { own_statuses.as_mut_ptr() } else { statuses };
        let (mut own_flag, mut code) = (0, MPI_SUCCESS);
        call.completing(&handles, |are_clocks_here| {
            if let (Which::One | Which::All, Some(flag)) = (which, flag.and_then(|flag| flag.as_mut()))
                && !are_clocks_here()
            {
                *flag = 0;
                return Vec::new();
            }
            let completed = call.wait(|| {
                let completed;
                (code, completed) = test(which, size, requests, flag.unwrap_or(&mut own_flag), statuses);
                completed.or(flag.map(|_| Vec::new()))
            });
            completed.into_iter().enumerate().map(|(place, index)| (index, *statuses.add(place))).collect()
        });
        code
    }
}

unsafe fn start(call: &Call, size: c_int, requests: *mut Request, forward: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the arguments are those of the program's call. Open MPI may replace a handle when it starts the request.
    unsafe {
        let handles = array(requests, size).to_vec();
        let started: Vec<_> = handles.iter().map(|&request| call.start_persistent(request)).collect();
        then(forward(), || {
            for (index, (old, active)) in handles.into_iter().zip(started).enumerate() {
                let request = &mut *requests.add(index);
                call.rename_persistent(old, *request);
                active.into_iter().for_each(|active| call.follow(request, active));
            }
        })
    }
}

mpi_calls! {
    Wait(request: *mut Request, status: *mut Status) =
        |call, _forward| complete(call, Which::One, 1, request, None, status);
    Test(request: *mut Request, flag: *mut c_int, status: *mut Status) = |call, _forward| {
        complete(call, Which::One, 1, request, Some(flag), status)
    };
    Waitall(size: c_int, requests: *mut Request, statuses: *mut Status) = |call, _forward| {
        complete(call, Which::All, size, requests, None, statuses)
    };
    Testall(size: c_int, requests: *mut Request, flag: *mut c_int, statuses: *mut Status) = |call, _forward| {
        complete(call, Which::All, size, requests, Some(flag), statuses)
    };
    Waitany(size: c_int, requests: *mut Request, index: *mut c_int, status: *mut Status) = |call, _forward| {
        complete(call, Which::Any { index }, size, requests, None, status)
    };
    Testany(size: c_int, requests: *mut Request, index: *mut c_int, flag: *mut c_int, status: *mut Status) =
        |call, _forward| {
        complete(call, Which::Any { index }, size, requests, Some(flag), status)
    };
    Waitsome(size: c_int, requests: *mut Request, count: *mut c_int, indices: *mut c_int, statuses: *mut Status) =
        |call, _forward| {
        complete(call, Which::Some { count, indices }, size, requests, None, statuses)
    };
    Testsome(size: c_int, requests: *mut Request, count: *mut c_int, indices: *mut c_int, statuses: *mut Status) =
        |call, _forward| {
        complete(call, Which::Some { count, indices }, size, requests, Some(std::ptr::null_mut()), statuses)
    };
    Request_get_status(request: Request, flag: *mut c_int, status: *mut Status) = |call, _forward, get_status| {
        let (mut own, mut code) = (Status::default(), MPI_SUCCESS);
        let status = if status.is_null() { &raw mut own } else { status };
        call.completing(&[request], |_| {
            code = get_status(request, flag, status);
            if code == MPI_SUCCESS && *flag != 0 { vec![(0, *status)] } else { Vec::new() }
        });
        code
    };
    Request_free(request: *mut Request) = |call, forward| {
        request.as_ref().inspect(|&&request| call.free_request(request));
        forward()
    };
    Start(request: *mut Request) = |call, forward| start(call, 1, request, forward);
    Startall(size: c_int, requests: *mut Request) = |call, forward| start(call, size, requests, forward);
}
