//! Habits: calls that MPI forbids, that Open MPI's own components accept, and that have one safe meaning.

macro_rules! habits {
    ($($variant:ident: $deed:literal, $treatment:literal;)+) => {
        /// One kind of such a call.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Habit { $(#[doc = concat!("The program ", $deed, ".")] $variant),+ }

        impl Habit {
            /// Every kind, in the order of their numbers.
            pub const ALL: &[Habit] = &[$(Habit::$variant),+];

            /// What the program did.
            pub fn deed(self) -> &'static str {
                match self { $(Habit::$variant => $deed),+ }
            }

            /// What the component does when it tolerates that.
            pub fn treatment(self) -> &'static str {
                match self { $(Habit::$variant => $treatment),+ }
            }
        }
    };
}

habits! {
    AccessOutsideEpoch: "accessed a target outside an epoch", "each such operation is completed before it returns";
    FlushOutsideEpoch: "flushed a target that is not locked", "pending operations are completed";
    FenceInsideEpoch: "called MPI_Win_fence inside another epoch", "the fence is done and that epoch stays open";
    FreeInsideEpoch: "freed a window inside an epoch", "its operations are completed and its locks released";
    LockDespiteNoLocks: "locked a window that has no_locks=true", "the lock is taken";
    LockInsideLockAll: "took a shared lock inside MPI_Win_lock_all", "its unlock only completes the operations";
    OverlappingAttach: "attached memory that is attached already", "it stays attached until its last detach";
    SwapOfOtherType: "used MPI_Compare_and_swap on a type that is no integer", "the bits are compared";
    DerivedTypeInAtomic: "gave a derived datatype to MPI_Fetch_and_op or MPI_Compare_and_swap", "its elements are used";
    UnitOfZero: "gave a shared window the displacement unit 0", "every displacement on that rank counts as 0";
}
