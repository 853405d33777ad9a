use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::book::MAX_RUN_BYTES;
use super::{Archive, Mark, Question, TakenMix, now};
use crate::config::StreamConfig;
use crate::daemon::state::children;
use crate::mix::{Call, Checkpoint, Mode, SourceData};
use crate::monitor::history::{HistoryEntry, MoveCause, RunHistory, RunSummary, SourceFacts, StageFacts, VersionFacts};

fn open(state: &Path) -> Arc<Archive> {
    Archive::open(state, &HashSet::from(["job"]))
}

fn begin(archive: &Archive, id: &str, mode: Mode, uid: u32) {
    let summary = RunSummary {
        id: id.into(),
        name: format!("named {id}"),
        stream: "mix".into(),
        uid,
        world_size: 1,
        mode,
        parent: None,
        started: now(),
        ended: None,
        next_step: 0,
        may_be_further: false,
        steered: false,
        passes_left: Default::default(),
    };
    archive.begin(summary, 0);
}

/// Gives each of so many sources the weight, which also names the version.
fn edit(archive: &Archive, id: &str, step: u64, weight: f64, source_count: usize) {
    let source = |number| SourceFacts {
        name: format!("s{number}"),
        path: format!("/graphs/{number}"),
        version: "1".into(),
        numbering: "2".into(),
        seeds: 3,
        keys: Map::new(),
    };
    let facts = VersionFacts {
        digest: weight.to_string(),
        file: "/streams/mix.yaml".into(),
        total_steps: None,
        stopping_strategy: Default::default(),
        schedule: Arc::new(vec![StageFacts { steps: 0, init_weights: vec![weight; source_count], end_weights: None }]),
        sources: Arc::new((0..source_count).map(source).collect()),
        settings: Arc::default(),
    };
    archive.note_version(id, Mark { step, digest: facts.digest.clone(), paths: String::new() }, step, facts);
}

fn ask(archive: &Archive, run: Option<&str>, step: Option<u64>) -> Vec<RunHistory> {
    archive.answer(&Question { run: run.map(str::to_owned), step, owner: None }).runs
}

fn told(archive: &Archive, step: Option<u64>) -> Vec<String> {
    let tell = |entry: &HistoryEntry| match entry {
        HistoryEntry::Steps(steps) => {
            let last_step = steps.last_step.map(|step| step.to_string()).unwrap_or_default();
            format!("{}-{last_step}: {}", steps.first_step, steps.facts.digest)
        }
        HistoryEntry::Move(moved) => format!("{} to {}", moved.from_step, moved.step),
        other => format!("{other:?}"),
    };
    ask(archive, Some("job"), step)[0].entries.iter().flatten().map(tell).collect()
}

fn bytes_in(folder: &Path) -> u64 {
    children(folder).map(|file| file.metadata().unwrap().len()).sum()
}

/// Steps 0 to 29 with an edit at 10 and one at 20, and then 5 to 11 with an edit at 8.
fn go_back_and_edit(archive: &Archive) {
    begin(archive, "job", Mode::Train, 0);
    [(0, 1.0), (10, 2.0), (20, 3.0)].into_iter().for_each(|(step, weight)| edit(archive, "job", step, weight, 2));
    archive.note_progress("job", 30);
    archive.note_move("job", MoveCause::Seek, 0, 5, None);
    edit(archive, "job", 8, 4.0, 2);
    archive.note_progress("job", 12);
}

const GONE_BACK: [&str; 6] = ["0-9: 1", "10-19: 2", "20-29: 3", "30 to 5", "5-7: 1", "8-11: 4"];

#[test]
fn a_step_that_was_taken_twice_has_both_its_versions_before_and_after_a_restart() {
    let state = tempfile::tempdir().unwrap();
    let archive = open(state.path());
    go_back_and_edit(&archive);
    assert_eq!(told(&archive, None), GONE_BACK);
    assert!(archive.write_all());
    let archive = open(state.path());
    assert_eq!(told(&archive, None), GONE_BACK);
    assert_eq!(told(&archive, Some(10)), ["10-19: 2", "8-11: 4"]);
    assert_eq!(told(&archive, Some(25)), ["20-29: 3", "12-: 4"]);
}

#[test]
fn what_a_failed_write_has_left_is_replaced_and_nothing_is_lost() {
    let state = tempfile::tempdir().unwrap();
    let (archive, folder) = (open(state.path()), state.path().join("history"));
    go_back_and_edit(&archive);
    fs::write(&folder, "").unwrap();
    assert!(!archive.write_all());
    assert_eq!(told(&archive, None), GONE_BACK);
    fs::remove_file(&folder).unwrap();
    fs::create_dir_all(folder.join("job")).unwrap();
    fs::write(folder.join("job/0.jsonl"), r#"{"kind":"he"#).unwrap();
    assert!(archive.write_all());
    assert_eq!(told(&open(state.path()), None), GONE_BACK);
}

#[test]
fn a_move_counts_though_the_cover_could_not_be_written_after_it() {
    let state = tempfile::tempdir().unwrap();
    let (archive, cover) = (open(state.path()), state.path().join("history/job/run.json"));
    begin(&archive, "job", Mode::Train, 0);
    edit(&archive, "job", 0, 1.0, 2);
    archive.note_progress("job", 30);
    archive.write_all();
    let stale = fs::read(&cover).unwrap();
    archive.note_move("job", MoveCause::Seek, 0, 5, None);
    archive.write_all();
    fs::write(&cover, stale).unwrap();
    let archive = open(state.path());
    archive.note_progress("job", 7);
    assert_eq!(told(&archive, None), ["0-29: 1", "30 to 5", "5-6: 1"]);
}

#[test]
fn a_damaged_line_is_a_gap_and_never_a_wrong_answer() {
    let state = tempfile::tempdir().unwrap();
    let (archive, file) = (open(state.path()), state.path().join("history/job/0.jsonl"));
    go_back_and_edit(&archive);
    archive.write_all();
    let whole = fs::read_to_string(&file).unwrap();
    let right = |step| told(&archive, Some(step)).iter().map(|told| told.chars().last()).collect::<Vec<_>>();
    let before: Vec<_> = (0..30).map(right).collect();
    let damaged = whole.lines().map(|line| whole.replace(line, &"?".repeat(line.len())));
    for text in damaged.chain((0..whole.len()).step_by(7).map(|length| whole[..length].to_owned())) {
        fs::write(&file, &text).unwrap();
        assert!(told(&archive, None).contains(&"Gap".to_owned()), "{text}");
        for step in 0..30 {
            let mut claims = right(step).into_iter().filter(|version| *version != Some('p'));
            assert!(claims.all(|version| before[step as usize].contains(&version)), "step {step} of {text}");
        }
    }
}

#[test]
fn an_edit_of_the_weights_adds_one_short_line() {
    let state = tempfile::tempdir().unwrap();
    let (archive, folder) = (open(state.path()), state.path().join("history/job"));
    begin(&archive, "job", Mode::Train, 0);
    (0..1000).for_each(|step| edit(&archive, "job", step, step as f64, 3));
    archive.note_progress("job", 1000);
    archive.write_all();
    assert!(bytes_in(&folder) < 200 * 1000);
    assert_eq!(told(&open(state.path()), Some(0)), ["0-0: 0"]);
}

#[test]
fn a_run_that_outgrows_its_room_loses_its_oldest_entries_and_says_so() {
    let state = tempfile::tempdir().unwrap();
    let (archive, folder) = (open(state.path()), state.path().join("history/job"));
    begin(&archive, "job", Mode::Train, 0);
    for step in 0..200 {
        edit(&archive, "job", step, step as f64, 1000 + step as usize % 2);
        archive.write_all();
        assert!(bytes_in(&folder) <= MAX_RUN_BYTES);
    }
    archive.note_progress("job", 200);
    assert_eq!(told(&archive, Some(0)), ["Gap"]);
    assert_eq!(told(&archive, Some(150)), ["Gap", "150-150: 150"]);
    assert!(ask(&archive, Some("job"), None)[0].entries_left_out > 0);
}

#[test]
fn eval_runs_and_short_runs_push_out_only_their_own_kind() {
    let state = tempfile::tempdir().unwrap();
    let archive = open(state.path());
    let brief = (0..440).map(|number| (number.to_string(), [Mode::Eval, Mode::Train][number % 2], 99));
    for (id, mode, step_count) in [("long".to_owned(), Mode::Train, 100)].into_iter().chain(brief) {
        begin(&archive, &id, mode, 0);
        archive.note_progress(&id, step_count);
        archive.write_all();
        archive.note_end(&id);
    }
    archive.write_all();
    let kept: Vec<_> = ask(&open(state.path()), None, None).into_iter().map(|run| run.summary.id).collect();
    assert_eq!((kept.len(), &*kept[0], &*kept[1]), (401, "long", "40"));
    assert_eq!(children(&state.path().join("history")).count(), 401);
}

#[test]
fn a_user_sees_only_their_own_runs_however_they_ask() {
    let state = tempfile::tempdir().unwrap();
    let archive = open(state.path());
    [("mine", 7), ("theirs", 8)].into_iter().for_each(|(id, uid)| begin(&archive, id, Mode::Train, uid));
    let seen = |run: Option<&str>, step| {
        let report = archive.answer(&Question { run: run.map(str::to_owned), step, owner: Some(7) });
        report.runs.into_iter().map(|run| run.summary.id).collect::<Vec<_>>()
    };
    assert_eq!([seen(None, None), seen(None, Some(0)), seen(Some("named mine"), None)], [["mine"]; 3]);
    assert!(seen(Some("theirs"), None).is_empty() && seen(Some("named theirs"), Some(0)).is_empty());
}

#[test]
fn a_newer_format_is_left_alone_and_a_newer_kind_of_line_is_passed_over() {
    let state = tempfile::tempdir().unwrap();
    let (archive, folder) = (open(state.path()), state.path().join("history/job"));
    go_back_and_edit(&archive);
    archive.write_all();
    let lines = fs::read_to_string(folder.join("0.jsonl")).unwrap();
    fs::write(folder.join("0.jsonl"), lines + "{\"kind\":\"novel\",\"step\":9}\n").unwrap();
    assert_eq!(told(&open(state.path()), None), GONE_BACK);

    let mut cover: Value = serde_json::from_slice(&fs::read(folder.join("run.json")).unwrap()).unwrap();
    cover["version"] = json!(2);
    fs::write(folder.join("run.json"), cover.to_string()).unwrap();
    let archive = open(state.path());
    assert!(archive.write_all() && ask(&archive, None, None).is_empty() && folder.join("0.jsonl").exists());
}

#[test]
fn a_call_at_each_of_many_steps_leaves_the_edits_and_says_what_is_exact() {
    const STEPS: u64 = 200_000;
    let state = tempfile::tempdir().unwrap();
    let archive = open(state.path());
    begin(&archive, "job", Mode::Train, 0);
    edit(&archive, "job", 0, 1.0, 2);
    let stream = StreamConfig::parse(b"names_weights: {s0: 1, s1: 1}", &"/s/mix.yaml".parse().unwrap(), &Map::new());
    let (mixer, mut state_after) = (
        stream.unwrap().mixer(vec![SourceData { seed_count: 3, ..Default::default() }; 2], Default::default()),
        Checkpoint::new(0),
    );
    for step in 0..STEPS {
        // The last call holds for long.
        let weights = [("s0".to_owned(), 1.0), ("s1".to_owned(), step.min(STEPS - 1000) as f64)];
        let mix = mixer.advance_steered(&mut state_after, Some(&Call { step, weights: Some(weights.into()) })).unwrap();
        archive.note_mix("job", &TakenMix { mixer: &mixer, mix: &mix, state_after: &state_after });
    }
    archive.note_progress("job", STEPS);
    assert!(archive.write_all() && bytes_in(&state.path().join("history/job")) < MAX_RUN_BYTES / 4);
    let exact_weight = |step| {
        let runs = ask(&archive, Some("job"), Some(step));
        let [HistoryEntry::Steps(steps)] = &runs[0].entries.as_ref().unwrap()[..] else { panic!("step {step}") };
        let change = &steps.mix_changes[0];
        (step == change.step || step >= change.step + change.spacing)
            .then(|| change.steered_weights.as_ref().unwrap()["s1"])
    };
    assert_eq!([1, 1500, STEPS - 1].map(exact_weight), [1.0, 1500.0, (STEPS - 1000) as f64].map(Some));
    assert!((100_000..100_002).any(|step| exact_weight(step).is_none()));
}
