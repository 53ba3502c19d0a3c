//! The policy's decisions, each for a history that is written out in full.

use super::workarounds::{Interface, credit, other_interface};
use super::*;
use crate::record::{Circumstances, IncidentKind, Measurement, Operation, Reach, SetAside, Status};
use crate::units::Bytes;

const SIMPLE: Workaround = Workaround::SimpleProtocol;
const NO_P2P: Workaround = Workaround::NoPeerToPeer;

fn step(suite: Suite, ranks: &[Rank], bytes: Bytes) -> StepId {
    let first = Measurement::new(suite, ranks.to_vec(), bytes, Status::Ok).id();
    StepId { first, ranks: ranks.to_vec(), reach: Reach::OneSocket }
}

fn pair(a: Rank, b: Rank) -> StepId {
    step(Suite::Pairs, &[a, b], Bytes::mib(256))
}

fn small(a: Rank, b: Rank) -> StepId {
    step(Suite::PairsLatency, &[a, b], Bytes(8))
}

fn copy(a: Rank, b: Rank) -> StepId {
    step(Suite::P2p, &[a, b], Bytes::mib(256))
}

fn gemm() -> StepId {
    step(Suite::Gemm, &[0, 1, 2, 3, 4, 5, 6, 7], Bytes::mib(96))
}

fn incident(kind: IncidentKind, id: StepId, absent: &[Rank]) -> Incident {
    let (suite, bytes, group) = (Some(id.first.suite), Some(id.first.bytes), id.ranks.clone());
    Incident {
        suite,
        bytes,
        group,
        absent: absent.to_vec(),
        id: Some(id),
        ..Incident::new(kind, String::new(), Vec::new())
    }
}

fn hang(id: StepId) -> Incident {
    incident(IncidentKind::Hang, id, &[])
}

fn hang_of(absent: &[Rank], id: StepId) -> Incident {
    incident(IncidentKind::Hang, id, absent)
}

fn hang_under(workaround: Workaround, id: StepId) -> Incident {
    Incident { circumstances: Circumstances { under: vec![workaround], ..Circumstances::default() }, ..hang(id) }
}

fn cured(workaround: Workaround, worked_before: Option<WorkedBefore>, id: StepId) -> Incident {
    let circumstances = Circumstances { worked_before, ..Circumstances::default() };
    Incident { completed_later: true, workaround: Some(workaround), circumstances, ..hang(id) }
}

/// `working` has a step of each kind that has succeeded.
fn ask<T>(incidents: &[Incident], working: &[StepId], question: impl FnOnce(&Policy) -> T) -> T {
    let (mut successes, lost) = (Successes::default(), BTreeSet::new());
    working.iter().for_each(|step| successes.add(step.kind(), &step.ranks));
    let available = [Workaround::SocketInterface("eth1".to_owned()), SIMPLE, NO_P2P];
    question(&Policy::new(History { incidents, working: &successes, sockets: &[], lost: &lost, available: &available }))
}

fn run(turn: Turn, workarounds: &[Workaround]) -> Action {
    Action::Run { turn, workarounds: workarounds.to_vec() }
}

#[test]
fn which_cards_are_set_aside() {
    use IncidentKind::*;
    let from = |operation, ranks: &[Rank]| ranks.iter().map(|&rank| SetAside { rank, operation }).collect_vec();
    let (collectives, copies, gemms) = (Some(Operation::Collective), Some(Operation::Push), Some(Operation::Gemm));
    let group = step(Suite::Tiers, &[0, 1, 2, 3, 4, 5, 6, 7], Bytes::mib(256));
    #[rustfmt::skip]
    let table = [
        ("one failure", vec![hang_of(&[5], gemm())], vec![]),
        ("absent twice", vec![hang_of(&[5], gemm()), hang_of(&[5], gemm())], from(gemms, &[5])),
        ("two absent twice", vec![hang_of(&[3, 5], gemm()), hang_of(&[3, 5], gemm())], from(gemms, &[3, 5])),
        ("one pair twice", vec![hang(pair(3, 7)), hang(pair(3, 7))], vec![]),
        ("in two pairs", vec![hang(pair(3, 7)), hang(pair(3, 8))], from(collectives, &[3])),
        ("but it has worked, and they never", vec![hang(pair(14, 7)), hang(pair(14, 8))], vec![]),
        ("it has worked, and so have they", vec![hang(pair(14, 15)), hang(pair(14, 13))], from(collectives, &[14])),
        ("in two operations", vec![hang_of(&[3], gemm()), hang(pair(3, 8))], from(None, &[3])),
        ("and in a large group", vec![hang_of(&[3], gemm()), hang(group)], vec![]),
        ("a copy's source may be sound", vec![hang_of(&[2], copy(2, 5)), hang_of(&[2], copy(2, 5))], vec![]),
        ("a copy's destination may be sick", vec![hang_of(&[2], copy(2, 5)), hang_of(&[4], copy(4, 5))], from(copies, &[5])),
        ("between two sick cards", [(3, 7), (7, 9), (3, 8), (1, 9)].map(|(a, b)| hang(pair(a, b))).into(), from(collectives, &[3, 9])),
        ("a kind that never worked", [(3, 7), (3, 8), (1, 2)].map(|(a, b)| hang(small(a, b))).into(), vec![]),
        ("unless one card is in all", [(3, 7), (3, 8)].map(|(a, b)| hang(small(a, b))).into(), from(collectives, &[3])),
        ("cured", vec![cured(NO_P2P, Some(WorkedBefore::SameKind), pair(3, 7)), hang(pair(3, 8))], vec![]),
        ("errors that strand peers", vec![incident(Error, pair(0, 1), &[0]), incident(Error, pair(0, 2), &[0])], from(collectives, &[0])),
        ("killed from outside", vec![incident(Killed, pair(3, 7), &[]), incident(Killed, pair(3, 8), &[])], vec![]),
        ("the host went down", vec![incident(Crash, pair(3, 7), &[]), incident(Crash, pair(3, 8), &[])], from(collectives, &[3])),
    ];
    for (name, incidents, cards) in table {
        assert_eq!(
            ask(&incidents, &[pair(14, 15), pair(12, 13), copy(14, 15)], |policy| policy.left_out.cards.clone()),
            cards,
            "{name}"
        );
    }
}

#[test]
fn what_becomes_of_a_step() {
    use {IncidentKind::*, Turn::*};
    let twice = |id: fn() -> StepId| vec![hang(id()), hang(id())];
    let in_vain =
        [twice(|| small(0, 1)), vec![hang_under(SIMPLE, small(0, 1)), hang_under(NO_P2P, small(0, 1))]].concat();
    let everywhere = [in_vain.clone(), [2, 4, 6].map(|a| hang(small(a, a + 1))).into()].concat();
    let across_hosts = StepId { reach: Reach::AcrossHosts, ..pair(0, 9) };
    let connecting = Incident {
        circumstances: Circumstances { while_connecting: true, ..Circumstances::default() },
        ..hang(across_hosts.clone())
    };
    let completed = Incident { completed_later: true, ..hang(pair(0, 1)) };
    let on_one_pair = vec![cured(NO_P2P, Some(WorkedBefore::SameKind), pair(0, 1))];
    #[rustfmt::skip]
    let table = [
        ("sound", vec![], pair(0, 1), run(Planned, &[])),
        ("hung, in a kind that works", vec![hang(pair(0, 1))], pair(0, 1), run(Last, &[])),
        ("shares a suspect", vec![hang(pair(0, 1))], pair(1, 2), run(Later, &[])),
        ("shares none", vec![hang(pair(0, 1))], pair(2, 3), run(Planned, &[])),
        ("completed since", vec![completed], pair(0, 1), run(Planned, &[])),
        ("hung, in a kind that has not worked", vec![hang(small(0, 1))], small(0, 1), run(Urgent, &[])),
        ("small, twice", twice(|| small(0, 1)), small(0, 1), run(Trial, &[SIMPLE])),
        ("large, twice", twice(|| pair(0, 1)), pair(0, 1), run(Trial, &[NO_P2P])),
        ("a copy, twice", twice(|| copy(0, 1)), copy(0, 1), Action::Skip),
        ("connecting hosts, twice", vec![connecting; 2], across_hosts, run(Trial, &[Workaround::SocketInterface("eth1".to_owned())])),
        ("one that did not help is dropped", in_vain[..3].to_vec(), small(0, 1), run(Trial, &[NO_P2P])),
        ("none helped", in_vain.clone(), small(0, 1), Action::Skip),
        ("another pair gets a try", in_vain.clone(), small(2, 3), run(Planned, &[])),
        ("but only one", everywhere[..5].to_vec(), small(2, 3), Action::Skip),
        ("and after a few, none", everywhere.clone(), small(8, 9), Action::Skip),
        ("other sizes go on", everywhere, pair(8, 9), run(Planned, &[])),
        ("a harmless cure is for all", vec![cured(SIMPLE, None, small(0, 1))], pair(2, 3), run(Planned, &[SIMPLE])),
        ("a costly one is for its step", on_one_pair.clone(), pair(0, 1), run(Planned, &[NO_P2P])),
        ("and for no other", on_one_pair, pair(2, 3), run(Planned, &[])),
        ("unless nothing had worked", vec![cured(NO_P2P, None, pair(0, 1))], small(2, 3), run(Planned, &[NO_P2P])),
        ("told to stop twice", vec![incident(Interrupted, pair(0, 1), &[]); 2], pair(0, 1), run(Planned, &[])),
        ("killed once", vec![incident(Killed, pair(0, 1), &[])], pair(0, 1), run(Planned, &[])),
        ("killed twice", vec![incident(Killed, pair(0, 1), &[]); 2], pair(0, 1), Action::Skip),
        ("its card is set aside", vec![hang(pair(3, 7)), hang(pair(3, 8))], small(3, 9), Action::Skip),
        ("from something else", vec![hang(pair(3, 7)), hang(pair(3, 8))], copy(3, 9), run(Planned, &[])),
    ];
    for (name, incidents, step, action) in table {
        assert_eq!(ask(&incidents, &[pair(0, 1), copy(0, 1)], |policy| policy.action(&step)), action, "{name}");
    }
}

#[test]
fn only_a_workaround_that_is_new_and_fits_gets_the_credit() {
    let at_16_mib = step(Suite::Tiers, &[0, 1], Bytes::mib(16));
    assert_eq!(credit(&hang(small(0, 1)), &[SIMPLE]), Some(SIMPLE));
    assert_eq!(credit(&hang(at_16_mib), &[SIMPLE]), None);
    assert_eq!(credit(&hang_under(SIMPLE, small(0, 1)), &[SIMPLE]), None);
    assert_eq!(credit(&hang(copy(0, 1)), &[NO_P2P]), None);
}

#[test]
fn another_interface_is_one_that_all_hosts_share_and_the_library_would_not_take() {
    let host = |interfaces: &[(&str, u8)]| {
        interfaces
            .iter()
            .map(|&(name, net)| Interface { name: name.to_owned(), network: [10, 0, net, 0].into() })
            .collect_vec()
    };
    for (first, second, other) in [
        (&[("eth0", 1), ("ib0", 2)][..], &[("eth0", 1), ("ib0", 2)][..], Some("eth0")),
        (&[("docker0", 9), ("eno1", 1), ("eno2", 3)], &[("docker0", 9), ("eno1", 2), ("eno2", 3)], Some("eno2")),
        (&[("eth0", 1)], &[("eth0", 1)], None),
    ] {
        let other = other.map(|name| Workaround::SocketInterface(name.to_owned()));
        assert_eq!(other_interface(&[host(first), host(second)]), other);
    }
}
