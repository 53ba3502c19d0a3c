//! The communicators that a rank keeps from step to step, and the one that the open step uses.
//!
//! Making one takes RCCL up to a second, and on ROCm 7.2 its card memory never comes back.

use std::rc::Rc;

use itertools::Itertools;

use crate::backend::gpu::api::Communicator;
use crate::backend::gpu::resources::DeviceResources;
use crate::backend::{AfterStep, Failure, Token};
use crate::units::Rank;

/// A communicator with its members. The default has neither, and serves a step that needs none.
#[derive(Clone, Default)]
pub struct Group {
    members: Vec<Rank>,
    communicator: Option<Rc<Communicator>>,
}

impl Group {
    pub fn communicator(&self) -> Result<&Communicator, Failure> {
        self.communicator.as_deref().ok_or_else(|| Failure::error("the step has no communicator"))
    }

    /// A rank's number in the communicator.
    pub fn member(&self, rank: Rank) -> Result<usize, Failure> {
        let member = self.members.iter().position(|member| *member == rank);
        member.ok_or_else(|| Failure::error(format!("rank {rank} is not in the communicator")))
    }

    pub fn require_intact(&self) -> Result<(), Failure> {
        if self.communicator.as_deref().is_some_and(Communicator::is_broken) {
            return Err(Failure::error("the communicator was given up after an earlier failure"));
        }
        Ok(())
    }

    /// Makes its end an abort, which waits for no other member.
    fn give_up(&self) {
        if let Some(communicator) = &self.communicator {
            communicator.give_up();
        }
    }
}

#[derive(Default)]
pub struct Groups {
    pub current: Group,
    /// Oldest first. All ranks destroy them in that order, so none waits for a peer that is waiting for it.
    kept: Vec<Group>,
}

impl Groups {
    pub fn unique_id(gpu: &DeviceResources, members: &[Rank]) -> Result<Token, Failure> {
        if !members.iter().map(|rank| &gpu.config.devices[*rank]).all_unique() {
            return Err(Failure::unsupported("a communicator cannot have two ranks on one GPU"));
        }
        gpu.collectives()?.unique_id()
    }

    /// Makes a new communicator the current one, in place of any that these members had.
    pub fn join(&mut self, gpu: &DeviceResources, members: &[Rank], id: &Token) -> Result<(), Failure> {
        self.abort(|group| group.members == members);
        let mut group = Group { members: members.to_vec(), communicator: None };
        let member = group.member(gpu.config.rank)?;
        group.communicator = Some(Rc::new(Communicator::join(&gpu.collectives()?, id, member, members.len())?));
        self.kept.push(group.clone());
        self.current = group;
        Ok(())
    }

    /// Makes the kept communicator of these members the current one, if there is one.
    pub fn select(&mut self, members: &[Rank]) {
        self.current = self.kept.iter().find(|group| group.members == members).cloned().unwrap_or_default();
    }

    /// Aborts those that have any of these ranks in them.
    pub fn forget(&mut self, ranks: &[Rank]) {
        self.abort(|group| group.members.iter().any(|member| ranks.contains(member)));
    }

    fn abort(&mut self, is_stale: impl Fn(&Group) -> bool) {
        for stale in self.kept.extract_if(.., |group| is_stale(group)) {
            stale.give_up();
        }
    }

    pub fn release(&mut self, after: AfterStep) {
        let group = std::mem::take(&mut self.current);
        if after == AfterStep::Abort {
            group.give_up();
        }
        if after != AfterStep::Keep {
            self.kept.retain(|other| other.members != group.members);
        }
    }
}
