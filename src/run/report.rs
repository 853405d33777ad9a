//! A run as `graphfeed status` shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::awaited::awaited_ranks;
use super::machine::Run;
use super::meter::{Meter, RankMeter};
use super::version::{RunVersion, VersionOutline};
use crate::mix::MixSource;
use crate::monitor::Waits;
use crate::monitor::status::{Bottleneck, RankStatus, RunStatus, SourceStatus};

/// A rank that waits for more of its time than this is held back by the loader.
const BOTTLENECK_SHARE: f64 = 0.1;

pub fn run_status<V: RunVersion>(run: &Run<V>, id: String, now: Instant) -> RunStatus {
    let meter = &run.meter;
    let ranks: Vec<_> = meter.ranks.iter().map(|(&seat, rank)| of_rank(run.shape.rank_of(seat), rank, now)).collect();
    let absent: BTreeSet<_> = run.timeline().absent_seats().map(|(seat, _)| run.shape.rank_of(seat)).collect();
    let slowest = ranks.iter().zip(meter.ranks.values()).max_by(|a, b| a.0.waiting_share.total_cmp(&b.0.waiting_share));
    let (bottleneck, verdict) = match slowest {
        Some((rank, meter)) => judge(rank, meter),
        None if absent.is_empty() => (None, "its trainers have vanished".to_owned()),
        None => (None, format!("waiting for ranks {absent:?} to come back after the daemon's restart")),
    };
    let (awaited_ranks, mut sentences) = awaited_ranks(run, now);
    sentences.push(verdict);
    let sources = run.timeline().newest().into_iter().flat_map(|version| &version.mixer().sources);
    RunStatus {
        name: run.key.name.clone(),
        id,
        mode: run.mode(),
        uid: run.key.uid,
        world_size: run.shape.world_size,
        replicas: Some(run.shape.replicas),
        step: ranks.iter().filter_map(|rank| rank.step).max(),
        bottleneck,
        verdict: sentences.join("; "),
        awaited_ranks,
        versions: sources.map(|source| (source.name.clone(), format!("{:016x}", source.data.version))).collect(),
        newer_versions: BTreeMap::new(),
        steps_sent: meter.steps_sent,
        edit: run.edit_not_taken(),
        steered: meter.latest.as_ref().is_some_and(|latest| latest.mix.is_steered),
        mix: mix(meter),
        totals: meter.totals.clone(),
        ranks,
    }
}

fn of_rank(number: u32, rank: &RankMeter, now: Instant) -> RankStatus {
    let recent = rank.recent_at(now);
    let waited_seconds = recent.waits.total() + rank.waiting.map_or(0.0, |(_, since)| (now - since).as_secs_f64());
    let seconds = recent.seconds.max(1e-3);
    RankStatus {
        rank: number,
        pid: rank.pid,
        step: rank.step,
        slots: rank.slots + rank.request_slots.0,
        slot_bytes: rank.slot_bytes + rank.request_slots.1,
        waiting_for: rank.waiting.map(|(what, _)| what.to_owned()),
        batches_per_second: recent.batches / seconds,
        waiting_share: (waited_seconds / seconds).min(1.0),
    }
}

fn judge(rank: &RankStatus, meter: &RankMeter) -> (Option<Bottleneck>, String) {
    let percent = rank.waiting_share * 100.0;
    match (rank.step, &rank.waiting_for) {
        (None, Some(what)) => (Some(Bottleneck::Loader), format!("rank {} is waiting for {what}", rank.rank)),
        (None, None) => (None, "no batch has been asked for yet".to_owned()),
        _ if rank.waiting_share <= BOTTLENECK_SHARE => (
            Some(Bottleneck::Trainer),
            format!("the trainer is the bottleneck: it waits for batches {percent:.0}% of its time"),
        ),
        _ => {
            let Waits { sampling, gathering, slot_shortage, .. } = meter.recent.waits;
            let advice = if slot_shortage > sampling.max(gathering) {
                "free slots; keep fewer batches or raise `shared_memory_limit`"
            } else if gathering > sampling {
                "gathering; try more `threads`, `feature_dtype: float16` or `int8`, or resident features"
            } else {
                "sampling; try more `threads` or smaller `fanouts`"
            };
            let verdict = format!(
                "the loader is the bottleneck: the trainer waits {percent:.0}% of its time, mostly for {advice}"
            );
            (Some(Bottleneck::Loader), verdict)
        }
    }
}

fn mix<V: RunVersion>(meter: &Meter<V>) -> Vec<SourceStatus> {
    let Some(latest) = &meter.latest else { return Vec::new() };
    let (mixer, mix) = (latest.version.mixer(), &latest.mix);
    let describe = |(number, source): (usize, &MixSource)| {
        let (wanted, delivered) = meter.totals.shares(&source.name);
        let position = mix.positions[number] + mix.counts[number];
        SourceStatus {
            name: source.name.clone(),
            weight: mix.weights[number],
            wanted,
            delivered,
            passes: position as f64 / source.data.seed_count.max(1) as f64,
            passes_left: mixer.passes_left(number, position),
        }
    };
    mixer.sources.iter().enumerate().map(describe).collect()
}
