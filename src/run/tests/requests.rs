//! Requests for the trainer's own seeds, in chosen orders.

use fastrand::Rng;

use super::host::Host;
use super::model::PlainVersion;
use super::requester::Requester;
use crate::channel::ErrorKind;
use crate::mix::Level;
use crate::run::RequestInput;

const FRAME_BYTES: usize = 64 << 10;

fn version(number: usize) -> PlainVersion {
    PlainVersion::random(number, &mut Rng::with_seed(0), Level::Sample, 4)
}

/// Its slots have been sized by one request.
fn requester_with(limit_frames: usize, worker_count: usize) -> (Host, Requester) {
    let mut host = Host::new(1, version(0), (limit_frames * FRAME_BYTES) as u64);
    let (seat, _) = host.join(0, None).unwrap();
    host.end_write(true);
    let mut requester = Requester::new(&mut host, seat, worker_count);
    requester.ask(&mut host, FRAME_BYTES / 2);
    assert_eq!(requester.take_all(&mut host), [(1, None)]);
    (host, requester)
}

fn answered(requester: &Requester) -> Vec<u64> {
    requester.answers.iter().map(|(id, _)| *id).collect()
}

#[test]
fn only_an_awaited_batch_passes_earlier_ones() {
    let (mut host, mut requester) = requester_with(100, 4);
    let [first, second, third] = [(); 3].map(|()| requester.ask(&mut host, FRAME_BYTES));
    requester.end_job(&mut host, 2, true);
    requester.end_job(&mut host, 1, true);
    assert!(answered(&requester).is_empty());
    requester.handle(&mut host, RequestInput::Take(third));
    requester.end_job(&mut host, 0, true);
    assert_eq!(answered(&requester), [third, first, second]);
}

#[test]
fn a_flood_has_no_more_jobs_than_a_feed_and_is_refused_past_the_limit() {
    let (mut host, mut requester) = requester_with(100, 4);
    (0..70).for_each(|_| _ = requester.ask(&mut host, FRAME_BYTES));
    assert_eq!((requester.jobs.len(), requester.open.len()), (6, 64));
    assert!(requester.answers.iter().all(|(_, answer)| *answer == Err(ErrorKind::Limit)));
}

#[test]
fn batches_made_ahead_give_their_memory_to_a_large_one_before_them() {
    let (mut host, mut requester) = requester_with(12, 8);
    requester.ask(&mut host, 9 * FRAME_BYTES);
    (0..8).for_each(|_| _ = requester.ask(&mut host, FRAME_BYTES));
    assert_eq!(requester.take_all(&mut host), Vec::from_iter((2..=10).map(|id| (id, None))));
}

#[test]
fn a_request_that_gets_no_memory_fails_alone() {
    let (mut host, mut requester) = requester_with(12, 2);
    [13, 1].into_iter().for_each(|frames| _ = requester.ask(&mut host, frames * FRAME_BYTES));
    assert_eq!(requester.take_all(&mut host), [(2, Some(ErrorKind::Limit)), (3, None)]);
    assert!(!host.pool.is_short());
}

#[test]
fn a_crash_lets_no_edit_reach_the_step_of_a_loader_that_has_only_asked() {
    let (mut host, mut requester) = requester_with(12, 2);
    assert!(requester.find_version(&mut host, 0).is_none());
    host.end_write(true);
    assert_eq!(requester.find_version(&mut host, 0).unwrap().number, 0);

    let switch = host.run.switch_id(0).unwrap();
    assert!(host.restart(false, &[version(0)]));
    host.follow(&version(1));
    host.end_write(true);
    host.join_after_requests(0, Some((0, switch)), true).unwrap();
    host.end_write(true);
    let switches = host.run.timeline().versions().map(|(step, version)| (step, version.outline.number));
    assert_eq!(Vec::from_iter(switches), [(0, 0), (1, 1)]);
}
