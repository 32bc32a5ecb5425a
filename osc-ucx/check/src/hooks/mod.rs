//! The functions outside MPI that the checker defines, to see what the program does with its memory and its threads.
//!
//! The safety condition of each is that its arguments are as the function that it stands for prescribes.

/// Defines functions under `$prefix` and their names. A row's body gets the displaced function, which `$find` looks
/// for.
///
/// They may unwind, since a thread can be cancelled in one, and C++ can throw through it.
macro_rules! hooks {
    ($prefix:literal, $find:path; $($name:ident($($argument:ident: $type:ty),*) -> $result:ty =
        |$displaced:ident| $body:expr;)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!($prefix, stringify!($name)))]
            #[allow(clippy::too_many_arguments, clippy::macro_metavars_in_unsafe)]
            unsafe extern "C-unwind" fn entry($($argument: $type),*) -> $result {
                let address = displaced!($find, stringify!($name));
                // SAFETY: this is the function's signature, and the arguments are those of the program's call.
                unsafe {
                    let $displaced = std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($type),*) -> $result>(address);
                    $body
                }
            }
        };
    )*};
}

mod allocator;
mod atomics;
mod gomp;
mod loads;
mod ompt;
mod pthread;
