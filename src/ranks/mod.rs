//! How ranks agree. Rank 0 gives requests and every rank, itself included, obeys and replies: through MPI under a
//! launcher, and through channels to threads without one.

mod coordinator;
mod follower;
mod launcher;
#[cfg(feature = "mpi")]
mod mpi_transport;
mod protocol;
mod transport;
mod watchdog;
mod worker;
mod worker_handle;

pub use coordinator::{Coordinator, Outcome, RequestGroup};
pub use follower::serve;
pub use launcher::Launcher;
#[cfg(feature = "mpi")]
pub use mpi_transport::connect;
pub use protocol::{Inspection, ProcessInfo, Reply, Report, Request, Response};
pub use transport::JobInfo;
#[cfg(not(feature = "mpi"))]
pub use transport::connect;
pub use watchdog::{Alarm, Watchdog, end_job};
