//! Which ranks the others wait for. The daemon sees only requests, so it names those that ask late or not at all.

use std::collections::BTreeSet;
use std::time::Instant;

use super::machine::Run;
use super::meter::RankMeter;
use super::version::RunVersion;

/// Ranks that meet at each step are never this far apart.
const FAR_BEHIND_STEPS: u64 = 2;
/// A rank that asks last for more of the time than this sets the pace.
const BEHIND_SHARE: f64 = 0.5;
const MAX_NAMED_RANKS: usize = 16;

/// Those ranks, and a sentence for each reason.
pub fn awaited_ranks<V: RunVersion>(run: &Run<V>, now: Instant) -> (Vec<u32>, Vec<String>) {
    let (timeline, ranks) = (run.timeline(), &run.meter.ranks);
    let Some(furthest) = ranks.values().filter_map(|rank| rank.step).max() else { return Default::default() };
    let is_behind = |rank: &RankMeter| {
        let recent = rank.recent_at(now);
        rank.step.is_none_or(|step| furthest - step >= FAR_BEHIND_STEPS)
            || recent.behind_seconds > BEHIND_SHARE * recent.seconds
    };
    let mut behind: Vec<_> = ranks.iter().filter(|(_, rank)| is_behind(rank)).map(|(&seat, _)| seat).collect();
    if behind.len() == ranks.len() {
        behind.clear();
    }
    let lowest = behind.iter().map(|seat| ranks[seat].step).min().flatten();
    let lag = match lowest {
        Some(step) if step == furthest => "asking for each step last".to_owned(),
        Some(step) => format!("at step {step} while the furthest is at {furthest}"),
        None => "with no batch asked for yet".to_owned(),
    };
    // Ranks on other hosts never join this daemon.
    let seat_count =
        if run.shape.expected_local_seats() == run.shape.seat_count() { run.shape.seat_count() } else { 0 };
    let unseen = (0..seat_count).filter(|seat| !timeline.has_seen(*seat)).take(MAX_NAMED_RANKS + 1);
    let reasons = [
        (behind, lag),
        (unseen.collect(), "not on this daemon yet".to_owned()),
        (timeline.absent_seats().map(|(seat, _)| seat).collect(), "not back since the daemon's restart".to_owned()),
        (timeline.left_seats().collect(), "gone from the run".to_owned()),
    ];

    let (mut all, mut sentences) = (BTreeSet::new(), Vec::new());
    for (seats, reason) in reasons.into_iter().filter(|(seats, _)| !seats.is_empty()) {
        let numbers: BTreeSet<_> = seats.iter().map(|seat| run.shape.rank_of(*seat)).collect();
        let names: Vec<_> = numbers.iter().take(MAX_NAMED_RANKS).map(|rank| format!("rank {rank}")).collect();
        let more = if numbers.len() > MAX_NAMED_RANKS { " and more" } else { "" };
        sentences.push(format!("the others wait for {}{more} ({reason})", names.join(", ")));
        all.extend(numbers);
    }
    (all.into_iter().collect(), sentences)
}
