//! The memory of one connection's slots, while no worker has it.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;

use super::job::JobSlot;
use super::link::Link;
use crate::channel::{Reply, Slot};
use crate::run::SlotId;

#[derive(Default)]
pub struct SlotStore(HashMap<SlotId, Slot>);

impl SlotStore {
    pub fn take_for_job(&mut self, slot: SlotId, bytes: usize) -> JobSlot {
        JobSlot { memory: self.0.remove(&slot), bytes }
    }

    /// Says whether the slot's memory exists.
    pub fn put_back(&mut self, slot: SlotId, memory: Option<Slot>) -> bool {
        memory.map(|memory| self.0.insert(slot, memory)).is_some()
    }

    pub async fn announce(&mut self, link: &mut Link, slot: SlotId, bytes: usize) -> io::Result<()> {
        match self.0.get_mut(&slot).and_then(Slot::take_descriptor) {
            Some(descriptor) => link.send_with(&Reply::Slot { slot, bytes }, descriptor.as_fd()).await,
            None => Ok(()),
        }
    }

    pub async fn retire(&mut self, link: &mut Link, slot: SlotId, is_announced: bool) -> io::Result<()> {
        self.0.remove(&slot).into_iter().for_each(Slot::discard);
        if is_announced { link.send(&Reply::Retire { slot }).await } else { Ok(()) }
    }
}
