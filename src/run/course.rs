//! How far a run has come, and when it goes on from another place.
//!
//! Each rank loads its checkpoint or seeks by itself, and all that is one move of the run.

use std::collections::{BTreeMap, VecDeque};

/// How many moves a rank may be behind another.
const MAX_RECENT_MOVES: usize = 64;

#[derive(Default)]
pub struct Course {
    move_count: u64,
    /// The latest moves, each as its number and the step that it led to.
    recent_moves: VecDeque<(u64, u64)>,
    /// By seat, for those that are here.
    bearings: BTreeMap<u32, Bearing>,
    /// By seat, the last move of those that have lost their connection.
    last_moves: BTreeMap<u32, u64>,
    /// The first step since the last move for which [`Self::take_lead`] has not been true.
    led_below: u64,
}

struct Bearing {
    /// 0 before its first.
    last_move: u64,
    next_step: u64,
    /// How many moves the run had made when the rank last asked for a step.
    active_at_move: u64,
}

impl Course {
    /// `returns_at` is the next step of a rank that had lost its connection.
    pub fn join(&mut self, seat: u32, returns_at: Option<u64>) {
        let last_move = self.last_moves.remove(&seat).filter(|_| returns_at.is_some()).unwrap_or(0);
        self.bearings.insert(seat, Bearing { last_move, next_step: returns_at.unwrap_or(0), active_at_move: 0 });
    }

    pub fn leave(&mut self, seat: u32) {
        self.last_moves.extend(self.bearings.remove(&seat).map(|bearing| (seat, bearing.last_move)));
    }

    pub fn advance(&mut self, seat: u32, next_step: u64) {
        if let Some(bearing) = self.bearings.get_mut(&seat).filter(|bearing| bearing.next_step != next_step) {
            (bearing.next_step, bearing.active_at_move) = (next_step, self.move_count);
        }
    }

    /// A rank starts at `step`. Says whether the run moves: not if the rank was there already, as after a reconnect, or
    /// follows another rank there.
    pub fn start(&mut self, seat: u32, step: u64, has_new_seed: bool) -> bool {
        let Some(bearing) = self.bearings.get_mut(&seat) else { return false };
        let was_there = std::mem::replace(&mut bearing.next_step, step) == step;
        // Ranks may differ in where they were, so one that stays may yet be following the latest move.
        let mut candidates =
            self.recent_moves.iter().skip(if was_there { self.recent_moves.len().max(1) - 1 } else { 0 });
        let followed = candidates.find(|(number, target)| *number > bearing.last_move && *target == step);
        match followed {
            _ if has_new_seed => {}
            Some((number, _)) => {
                bearing.last_move = *number;
                return false;
            }
            None if was_there => return false,
            None => {}
        }
        (self.move_count, self.led_below) = (self.move_count + 1, 0);
        bearing.last_move = self.move_count;
        if self.recent_moves.len() == MAX_RECENT_MOVES {
            self.recent_moves.pop_front();
        }
        self.recent_moves.push_back((self.move_count, step));
        true
    }

    /// Says whether the rank is the first to take that step since the last move, and has not yet to follow that move.
    pub fn take_lead(&mut self, seat: u32, step: u64) -> bool {
        let has_followed = |bearing: &Bearing| bearing.last_move == self.move_count;
        let counts = || self.bearings.get(&seat).is_some_and(has_followed) || !self.bearings.values().any(has_followed);
        let leads = step >= self.led_below && counts();
        if leads {
            self.led_below = step + 1;
        }
        leads
    }

    /// Of the furthest rank among those that have made the most recent move, or if they are gone, that have gone on.
    pub fn next_step(&self) -> Option<u64> {
        let furthest = |move_of: fn(&Bearing) -> u64| {
            self.bearings.values().filter(|bearing| move_of(bearing) == self.move_count).map(|it| it.next_step).max()
        };
        furthest(|bearing| bearing.last_move).or_else(|| furthest(|bearing| bearing.active_at_move))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_ranks_at(step: u64) -> Course {
        let mut course = Course::default();
        for seat in 0..2 {
            course.join(seat, None);
            assert!(!course.start(seat, 0, false));
            course.advance(seat, step);
        }
        course
    }

    #[test]
    fn ranks_that_make_the_same_moves_in_any_order_move_the_run_once_for_each() {
        let mut course = two_ranks_at(50);
        let starts = [(0, 10), (0, 5), (1, 10), (1, 5), (1, 10), (0, 10)];
        assert_eq!(starts.map(|(seat, step)| course.start(seat, step, false)), [true, true, false, false, true, false]);
    }

    #[test]
    fn a_rank_that_has_not_gone_back_yet_does_not_count_as_progress() {
        let mut course = two_ranks_at(50);
        course.start(1, 10, false);
        course.advance(1, 12);
        assert_eq!(course.next_step(), Some(12));
        course.leave(1);
        assert_eq!(course.next_step(), None);
        course.advance(0, 51);
        assert_eq!(course.next_step(), Some(51));
    }

    #[test]
    fn a_reconnect_is_no_move_but_another_seed_is() {
        let mut course = two_ranks_at(50);
        course.start(0, 10, false);
        course.leave(0);
        course.join(0, Some(20));
        assert_eq!((course.start(0, 20, false), course.next_step()), (false, Some(20)));
        assert!(course.start(0, 20, true));
    }
}
