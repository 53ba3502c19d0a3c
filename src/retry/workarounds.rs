//! Which workaround fits a hang, and which one gets the credit when the step then completes.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::record::{Incident, IncidentKind, Reach, Record, Suite, Workaround};
use crate::units::Bytes;

/// The largest all-reduce for which RCCL takes its LL protocol on gfx12.
const MAX_LL_BYTES: Bytes = Bytes(913_532);

/// Whether the hang was in a place that the workaround acts on.
pub fn fits(workaround: &Workaround, incident: &Incident) -> bool {
    if incident.kind != IncidentKind::Hang {
        return false;
    }
    let is_collective = incident.suite.is_some_and(Suite::is_collective);
    let is_connecting = incident.circumstances.while_connecting;
    match workaround {
        Workaround::SimpleProtocol => is_collective && !is_connecting && incident.bytes <= Some(MAX_LL_BYTES),
        Workaround::NoPeerToPeer => is_collective,
        Workaround::SocketInterface(_) => {
            is_connecting && incident.id.as_ref().is_some_and(|id| id.reach == Reach::AcrossHosts)
        }
        Workaround::Other(_) => false,
    }
}

/// The workaround that cured a hang, if its step has now completed with these in force. The policy brings one into
/// force only for a step that has hung twice without it.
pub fn credit(incident: &Incident, in_force: &[Workaround]) -> Option<Workaround> {
    in_force.iter().find(|new| !incident.circumstances.under.contains(new) && fits(new, incident)).cloned()
}

/// The same for a hang that release 0.1.0 recorded, after which the job ended and was resumed with these variables.
/// There was no second hang to go by, so only the known cure of a known deadlock gets the credit.
pub fn credit_after_resume(incident: &Incident, variables: &BTreeMap<String, String>) -> Option<Workaround> {
    Some(Workaround::SimpleProtocol).filter(|simple| is_among(simple, variables) && fits(simple, incident))
}

/// The credited workarounds that do no harm to other steps, and so stay in force for all of them.
pub fn credited_for_all(incidents: &[Incident]) -> Vec<Workaround> {
    let credited = incidents.iter().filter_map(|incident| incident.workaround.clone());
    let harmless = credited.filter(|cure| matches!(cure, Workaround::SimpleProtocol | Workaround::SocketInterface(_)));
    harmless.sorted().dedup().collect()
}

/// What `retry.env` holds: the settings with which to resume the run, or to start another on this machine.
pub fn for_the_next_launch(record: &Record) -> Vec<Workaround> {
    let mut settings = credited_for_all(&record.incidents);
    let is_old_deadlock = |incident: &Incident| {
        incident.id.is_none() && !incident.completed_later && fits(&Workaround::SimpleProtocol, incident)
    };
    if record.uses_gpu_libraries() && settings.is_empty() && record.incidents.iter().any(is_old_deadlock) {
        settings.push(Workaround::SimpleProtocol);
    }
    settings
}

/// What a figure is labelled with: the step's own workarounds, and any that the whole run's variables amount to.
pub fn label(record: &Record, suite: Suite, of_the_step: &[Workaround]) -> Option<String> {
    if !suite.is_collective() {
        return None;
    }
    let of_the_run = [Workaround::SimpleProtocol, Workaround::NoPeerToPeer].into_iter();
    let of_the_run = of_the_run.filter(|known| record.uses_gpu_libraries() && is_among(known, &record.variables));
    let in_force = of_the_run.chain(of_the_step.iter().cloned()).sorted().dedup().join(" ");
    Some(in_force).filter(|text| !text.is_empty())
}

/// Whether these variables already hold the workaround.
pub fn is_among(workaround: &Workaround, variables: &BTreeMap<String, String>) -> bool {
    let (name, value) = workaround.variable();
    variables.get(name).is_some_and(|set| set.eq_ignore_ascii_case(value))
}

/// A network interface of a host, other than loopback.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    /// Its address without the host's bits.
    pub network: Ipv4Addr,
}

/// An interface that every host has on one network, and that is not already the library's own choice on all of them.
/// The library takes the first `ib*`, or else the first that is not `docker*`.
pub fn other_interface(hosts: &[Vec<Interface>]) -> Option<Workaround> {
    let is_usable = |interface: &&Interface| !interface.name.starts_with("docker");
    let is_own_choice = |host: &Vec<Interface>, interface: &Interface| {
        let infiniband = host.iter().find(|other| other.name.starts_with("ib"));
        infiniband.or(host.iter().find(is_usable)) == Some(interface)
    };
    let mut shared =
        hosts.first()?.iter().filter(is_usable).filter(|first| hosts.iter().all(|host| host.contains(first)));
    let other = shared.find(|interface| !hosts.iter().all(|host| is_own_choice(host, interface)))?;
    Some(Workaround::SocketInterface(other.name.clone()))
}
