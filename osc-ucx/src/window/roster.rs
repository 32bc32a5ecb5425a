//! What a window's ranks have said of themselves, as reports need it.

use super::group::Group;
use super::part::PartInfo;
use crate::os::shm::Neighbour;
use crate::runtime::roster::{Process, Roster};
use std::sync::Arc;

pub struct WindowRoster {
    pub group: Arc<Group>,
    pub parts: Arc<[PartInfo]>,
    pub shares_memory: bool,
}

impl Roster for WindowRoster {
    fn process(&self, rank: u32) -> Process {
        self.group.members[rank as usize].process
    }

    fn window_id(&self, rank: u32) -> u32 {
        self.parts[rank as usize].id
    }

    fn shared_state(&self, rank: u32) -> Option<(&Neighbour, u64)> {
        let neighbour = self.group.members[rank as usize].neighbour.as_deref().filter(|_| self.shares_memory)?;
        Some((neighbour, self.parts[rank as usize].state_offset()))
    }
}
