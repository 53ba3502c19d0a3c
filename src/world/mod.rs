//! How ranks agree. Rank 0 gives orders and every rank, itself included, obeys and replies: through MPI under a
//! launcher, and through channels to threads without one.

mod agent;
mod crew;
mod follower;
mod hand;
mod launcher;
#[cfg(feature = "mpi")]
mod mpi_wire;
mod protocol;
mod watchdog;
mod wire;

pub use crew::{Crew, Outcome, Request};
pub use follower::serve;
pub use launcher::Launcher;
#[cfg(feature = "mpi")]
pub use mpi_wire::connect;
pub use protocol::{Answer, Greeting, Inspection, Order, Reply, Report};
pub use watchdog::{Alarm, Watchdog, end_job};
pub use wire::Briefing;
#[cfg(not(feature = "mpi"))]
pub use wire::connect;
