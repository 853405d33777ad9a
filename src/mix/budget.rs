//! A limit on the nodes of a step, and how it cuts an `eval` pass into steps.

use super::source::{Level, MixSource};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeBudget {
    /// No seed has more.
    pub nodes: u64,
    /// Of a whole `eval` pass.
    pub(super) pass_steps: u64,
}

impl NodeBudget {
    pub fn new(nodes: u64, level: Level, sources: &[MixSource]) -> Self {
        let budget = Self { nodes, pass_steps: 0 };
        Self { pass_steps: budget.steps_from(level, sources, std::iter::repeat(0)), ..budget }
    }

    /// The steps that are left of an `eval` pass, given each source's position.
    pub(super) fn steps_from(self, level: Level, sources: &[MixSource], positions: impl Iterator<Item = u64>) -> u64 {
        let (mut steps, mut room) = (0, 0);
        for (MixSource { data, .. }, position) in sources.iter().zip(positions) {
            if level == Level::Batch {
                room = 0;
            }
            for size in (position..data.seed_count).map(|index| data.size_of(index)) {
                if size > room {
                    (steps, room) = (steps + 1, self.nodes);
                }
                room = room.saturating_sub(size);
            }
        }
        steps
    }
}
