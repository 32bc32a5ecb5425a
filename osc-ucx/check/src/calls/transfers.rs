//! One-sided operations.

use std::ffi::c_int;

use super::follow;
use crate::call::{Action, Data, Transfer};
use crate::mpi::{Op, Request, Type, Win};

fn transfer(
    action: Action,
    rank: c_int,
    displacement: i64,
    count: impl Into<i64>,
    datatype: Type,
    win: Win,
) -> Transfer {
    Transfer { action, rank, displacement, count: count.into(), datatype, win, has_request: false, counter: None }
}

/// Defines a call and its form with a request.
macro_rules! operations {
    ($($name:ident, $with_request:ident ($($argument:ident: $type:ty),*) = $transfer:expr;)*) => {$(
        mpi_calls! {
            $name + c ($($argument: $type),*) = |call, forward| call.transfer($transfer, forward).0;
            $with_request + c ($($argument: $type,)* request: *mut Request) = |call, forward| {
                follow(call, request, call.transfer(Transfer { has_request: true, ..$transfer }, forward))
            };
        }
    )*};
}

operations! {
    Put, Rput(from: usize, n: Count, t: Type, rank: c_int, at: i64, count: Count, datatype: Type, win: Win) =
        transfer(Action::Put(Data::new(from, n, t)), rank, at, count, datatype, win);
    Get, Rget(to: usize, n: Count, t: Type, rank: c_int, at: i64, count: Count, datatype: Type, win: Win) =
        transfer(Action::Get(Data::new(to, n, t)), rank, at, count, datatype, win);
    Accumulate, Raccumulate(from: usize, n: Count, t: Type, rank: c_int, at: i64, count: Count, datatype: Type,
        op: Op, win: Win) =
        transfer(Action::Accumulate(Data::new(from, n, t), op), rank, at, count, datatype, win);
    Get_accumulate, Rget_accumulate(from: usize, n: Count, t: Type, to: usize, m: Count, u: Type, rank: c_int, at: i64,
        count: Count, datatype: Type, op: Op, win: Win) = {
        let action = Action::GetAccumulate { source: Data::new(from, n, t), result: Data::new(to, m, u), op };
        transfer(action, rank, at, count, datatype, win)
    };
}

mpi_calls! {
    Fetch_and_op(from: usize, to: usize, datatype: Type, rank: c_int, at: i64, op: Op, win: Win) = |call, forward| {
        let [source, result] = [from, to].map(|address| Data::new(address, 1, datatype));
        call.transfer(transfer(Action::GetAccumulate { source, result, op }, rank, at, 1, datatype, win), forward).0
    };
    Compare_and_swap(new: usize, expected: usize, to: usize, datatype: Type, rank: c_int, at: i64, win: Win) =
        |call, forward| {
        let [new, expected, result] = [new, expected, to].map(|address| Data::new(address, 1, datatype));
        call.transfer(transfer(Action::CompareAndSwap { new, expected, result }, rank, at, 1, datatype, win), forward).0
    };
}
