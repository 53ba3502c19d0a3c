//! The few MPI calls that collbench makes, over the `mpi` crate's C bindings.
//!
//! The crate's safe layer finalises while unwinding and panics on an unfinished request, and a job that meets a hang
//! must be able to walk away from both. MPI's own errors stay fatal, as by default, so no call's status is read.
//! Only the main thread calls in here, but for [`abort`].

/// Calls a function whose last argument is its one output, and returns that.
macro_rules! output_of {
    ($function:ident($($argument:expr),*)) => {{
        let mut output = std::mem::MaybeUninit::uninit();
        mpi::ffi::$function($($argument,)* output.as_mut_ptr());
        output.assume_init()
    }};
}

mod collective;
mod control;
mod lifecycle;
mod point_to_point;

pub use collective::{Communicator, Operands};
pub use control::set_control_variable;
pub use lifecycle::{abort, finish, library, start};
pub use point_to_point::{Requests, Tag, receive, send, try_receive};
