//! Single orders of events that a user would notice, and that the simulation lets pass or seldom meets.

use std::time::Duration;

use fastrand::Rng;

use super::connection::{Arrival, Connection, TRIAL_FRAME_BYTES};
use super::host::Host;
use super::model::PlainVersion;
use crate::channel::ErrorKind;
use crate::mix::{Call, Checkpoint, Level};
use crate::run::{VersionOutline, WRITE_PATIENCE, place};

fn version(number: usize) -> PlainVersion {
    PlainVersion::random(number, &mut Rng::with_seed(number as u64), Level::Sample, 8)
}

/// Each rank has started steps 0 to 2.
fn started_ranks(host: &mut Host, ranks: std::ops::Range<u32>) -> Vec<Connection> {
    let start = |rank| {
        let (seat, _) = host.join(rank, None).unwrap();
        host.end_write(true);
        let mut connection = Connection::new(host, seat, 1);
        connection.feed.reserve(&mut host.pool, TRIAL_FRAME_BYTES, host.now).unwrap();
        host.act(|run, _| run.place(seat, 0));
        host.end_write(true);
        connection.start(host, Checkpoint::new(0));
        connection
    };
    ranks.map(start).collect()
}

/// Takes these steps for as long as they come, and gives each one's version.
fn take(connection: &mut Connection, host: &mut Host, steps: std::ops::Range<u64>) -> Vec<usize> {
    let batch = |step| {
        connection.ask(host, step);
        while !connection.jobs.is_empty() {
            connection.end_job(host, 0, true);
        }
        connection.take_batch().map(|batch| batch.version.number)
    };
    steps.map_while(batch).collect()
}

#[test]
fn a_write_holds_up_only_the_steps_from_its_switch_on() {
    let host = &mut Host::new(2, version(0), 1 << 30);
    let [ahead, behind] = &mut started_ranks(host, 0..2)[..] else { unreachable!() };
    host.act(|run, _| run.save());
    assert_eq!(take(ahead, host, 0..10), [0; 10], "this write has no switch");
    host.end_write(true);

    host.follow(&version(1));
    assert_eq!(take(behind, host, 0..20), [0; 13], "the rank ahead has started three more than it took");
    host.end_write(true);
    behind.wake(host);
    assert_eq!(take(behind, host, 13..15), [1, 1]);
    assert_eq!(take(ahead, host, 10..15), [0, 0, 0, 1, 1]);
}

#[test]
fn an_edit_whose_write_fails_holds_up_no_step_and_lands_later() {
    let host = &mut Host::new(1, version(0), 1 << 30);
    let [rank] = &mut started_ranks(host, 0..1)[..] else { unreachable!() };
    host.follow(&version(1));
    host.end_write(false);
    assert_eq!(take(rank, host, 0..5), [0; 5]);
    let reason = host.run.edit_not_taken().unwrap();
    assert_eq!(reason, "an edit is waiting: the state folder cannot be written: the disk is full");

    host.tick(Duration::from_secs(1));
    host.end_write(true);
    assert_eq!((take(rank, host, 5..10), host.run.edit_not_taken()), (vec![0, 0, 0, 1, 1], None));
}

#[test]
fn a_trainer_is_told_of_a_write_that_hangs_and_may_ask_again() {
    let host = &mut Host::new(1, version(0), 1 << 30);
    let [rank] = &mut started_ranks(host, 0..1)[..] else { unreachable!() };
    host.follow(&version(1));
    assert_eq!((take(rank, host, 0..5), rank.feed.waiting_for()), (vec![0; 3], Some("the state folder")));
    host.tick(WRITE_PATIENCE);
    rank.wake(host);
    assert!(matches!(rank.arrived.pop_front(), Some((Arrival::Failure(3, _), _))));
    host.end_write(true);
    assert_eq!(take(rank, host, 3..5), [1, 1]);
}

fn several_sources() -> PlainVersion {
    (0..).map(version).find(|version| version.mixer().sources.len() > 3).unwrap()
}

fn steer_to_first_source(connection: &mut Connection, step: u64) {
    let name = several_sources().mixer().sources[0].name.clone();
    connection.steer(Call { step, weights: Some([(name, 1.0)].into()) });
}

/// Gives the step's answer, and how many jobs that took.
fn answer(connection: &mut Connection, host: &mut Host, step: u64) -> (Arrival, usize) {
    connection.ask(host, step);
    for job_count in 0.. {
        if let Some(arrival) = connection.next_arrival(host, step) {
            connection.released.extend(if let Arrival::Batch(slot, _) = arrival { Some(slot) } else { None });
            let left_count = connection.jobs.len();
            (0..left_count).for_each(|_| connection.end_job(host, 0, true));
            return (arrival, job_count + left_count);
        }
        connection.end_job(host, 0, true);
    }
    unreachable!()
}

#[test]
fn a_call_at_every_step_has_no_batch_made_twice_whatever_its_delay() {
    for delay in 0..6 {
        let host = &mut Host::new(1, several_sources(), 1 << 30);
        let [rank] = &mut started_ranks(host, 0..1)[..] else { unreachable!() };
        rank.frame_bytes = |_| TRIAL_FRAME_BYTES;
        let jobs = |step| {
            steer_to_first_source(rank, step + delay);
            answer(rank, host, step).1
        };
        assert_eq!((0..30).map(jobs).skip(10).sum::<usize>(), 20, "delay {delay}");
    }
}

#[test]
fn a_rank_that_leaves_a_call_out_fails_the_others_too() {
    let host = &mut Host::new(2, several_sources(), 1 << 30);
    let [steering, idle] = &mut started_ranks(host, 0..2)[..] else { unreachable!() };
    steer_to_first_source(steering, 5);
    let mut first_refusals = [None; 2];
    for step in 0..16 {
        for (rank, first) in
            [&mut *steering, &mut *idle].into_iter().zip(&mut first_refusals).filter(|it| it.1.is_none())
        {
            if let (Arrival::Failure(_, refusal), _) = answer(rank, host, step) {
                assert!(refusal.kind == ErrorKind::Run && refusal.message.contains("at step 5"), "{refusal}");
                *first = Some(step);
            }
        }
    }
    assert!(first_refusals.iter().all(|step| step.is_some_and(|step| (5..13).contains(&step))), "{first_refusals:?}");
}

#[test]
fn a_rank_that_has_only_prefetched_past_an_edit_can_still_steer_its_first_step() {
    let host = &mut Host::new(2, several_sources(), 1 << 30);
    let [ahead, idle] = &mut started_ranks(host, 0..2)[..] else { unreachable!() };
    host.follow(&version(1000));
    host.end_write(true);
    assert_eq!(take(ahead, host, 0..5)[3..], [1000; 2]);
    host.tick(Duration::from_secs(1));
    steer_to_first_source(idle, 0);
    assert!(matches!(answer(idle, host, 0).0, Arrival::Batch(..)));
}

#[test]
fn a_load_before_a_smaller_version_that_is_then_replaced_keeps_its_pass() {
    let (small, grown) = (version(0), version(0).grown(&[50; 5]));
    let mut unbroken = Checkpoint::new(0);
    grown.mixer().advance(&mut unbroken).unwrap();
    let host = Host::new(1, small.clone(), 1 << 30);
    let mut loaded = place::load(&host.run, &small, unbroken.clone(), true).unwrap();
    let [expected, found] = [&mut unbroken, &mut loaded].map(|state| grown.mixer().advance(state).unwrap().positions);
    assert_eq!(expected.iter().sum::<u64>(), 8);
    assert_eq!(found, expected);
}
