//! The Rust client against the real daemon.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use graphfeed::{Batch, Error, ErrorKind, Loader, LoaderOptions, OriginalId, SeedTimes, Seeds};
use serde_json::json;
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_graphfeed");

struct Daemon {
    home: TempDir,
    process: Option<Child>,
}

impl Daemon {
    fn start() -> Self {
        let mut daemon = Self { home: TempDir::new().unwrap(), process: None };
        for (name, nodes) in [("ring", 20), ("hoop", 30)] {
            let edges: String = (0..nodes).map(|node| format!("{},{node}\n", (node + 1) % nodes)).collect();
            fs::create_dir(daemon.path(name)).unwrap();
            fs::write(daemon.path(name).join("edges.csv"), format!("src,dst\n{edges}")).unwrap();
        }
        daemon.save([1, 1]);
        daemon.restart();
        daemon
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn save(&self, [ring, hoop]: [u32; 2]) {
        let yaml = format!("names_weights: {{ring: {ring}, hoop: {hoop}}}\nglobal_batch_size: 8\nfanouts: [1, 1]\n");
        fs::write(self.path("mix.yaml"), yaml).unwrap();
    }

    fn edit(&self, weights: [u32; 2]) {
        self.save(weights);
        assert!(self.command("reload").stdout(Stdio::null()).status().unwrap().success());
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.current_dir(self.home.path()).args([name, "--socket", "socket"]);
        command
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    fn restart(&mut self) {
        self.kill();
        let arguments = ["mix.yaml", "--state-dir", "state", "--cache-dir", "cache"];
        self.process = Some(self.command("serve").args(arguments).stderr(Stdio::null()).spawn().unwrap());
    }

    fn loader(&self) -> LoaderOptions {
        Loader::options("mix").socket(self.path("socket"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

fn take(loader: &mut Loader, count: usize) -> Vec<Batch> {
    (0..count).map(|_| loader.next_batch().unwrap().unwrap()).collect()
}

fn frames(batches: &[Batch]) -> Vec<&[u8]> {
    batches.iter().map(Batch::frame).collect()
}

#[test]
fn batches_hold_the_graphs_edges_and_outlive_a_crash() {
    let mut daemon = Daemon::start();
    let unbroken = take(&mut daemon.loader().connect().unwrap(), 60);
    for batch in &unbroken {
        let [senders, receivers] = batch.edge_index();
        assert!(senders.len() >= 8);
        for (&sender, &receiver) in senders.iter().zip(receivers) {
            let nodes = [20, 30][batch.node_source()[receiver as usize] as usize];
            assert_eq!(batch.node_ids()[sender as usize], (batch.node_ids()[receiver as usize] + 1) % nodes);
        }
    }
    let mut loader = daemon.loader().timeout(Duration::from_secs(60)).connect().unwrap();
    let mut batches = take(&mut loader, 10);
    daemon.restart();
    batches.extend(take(&mut loader, 50));
    assert_eq!(frames(&batches), frames(&unbroken));
}

#[test]
fn checkpoints_resume_and_a_bad_one_changes_nothing() {
    let daemon = Daemon::start();
    let mut first = daemon.loader().set("seed", 3).connect().unwrap();
    take(&mut first, 5);
    let state = first.state_dict().unwrap();
    let expected = take(&mut first, 4);

    let mut second = daemon.loader().set("seed", 3).connect().unwrap();
    second.load_state_dict(&state, true).unwrap();
    let mut batches = take(&mut second, 2);
    let mut newer = state.clone();
    newer["version"] = json!(3);
    let error = second.load_state_dict(&newer, true).unwrap_err();
    assert!(matches!(error, Error::Refused { kind: ErrorKind::CheckpointVersion, .. }), "{error}");
    batches.extend(take(&mut second, 2));
    assert_eq!(frames(&batches), frames(&expected));
    second.seek(5).unwrap();
    assert_eq!(frames(&take(&mut second, 4)), frames(&expected));
}

#[test]
fn an_eval_stream_ends_and_starts_over() {
    let daemon = Daemon::start();
    let mut loader = daemon.loader().set("mode", "eval").connect().unwrap();
    assert_eq!(loader.info()["steps"], 7);
    for _ in 0..2 {
        assert_eq!(take(&mut loader, 7).iter().map(Batch::num_seeds).sum::<usize>(), 50);
        assert!(loader.next_batch().unwrap().is_none());
        loader.seek(0).unwrap();
    }
}

#[test]
fn a_run_over_two_daemons_switches_only_when_both_have_the_edit() {
    let mut hosts = [Daemon::start(), Daemon::start()];
    let mut loaders =
        [0, 1].map(|rank| hosts[rank as usize].loader().run("job", rank, 2).local_world_size(1).connect().unwrap());
    let mut sync_then_weights = || {
        let ((to_first, first_hears), (to_second, second_hears)) = (mpsc::channel(), mpsc::channel());
        let step = |loader: &mut Loader, tell: mpsc::Sender<_>, hear: mpsc::Receiver<_>| {
            let switched = loader.sync(|offer| {
                tell.send(offer.clone()).unwrap();
                Ok(vec![offer, hear.recv().unwrap()])
            });
            (switched.unwrap(), take(loader, 1)[0].weights().to_vec())
        };
        let [first, second] = &mut loaders;
        std::thread::scope(|scope| {
            let other = scope.spawn(move || step(second, to_first, second_hears));
            let own = step(first, to_second, first_hears);
            assert_eq!(own, other.join().unwrap());
            own
        })
    };
    assert_eq!(sync_then_weights(), (false, vec![0.5, 0.5]));
    hosts[0].edit([1, 3]);
    assert_eq!(sync_then_weights(), (false, vec![0.5, 0.5]));
    hosts[1].edit([1, 3]);
    assert_eq!(sync_then_weights(), (true, vec![0.25, 0.75]));
    hosts[0].restart();
    assert_eq!(sync_then_weights(), (false, vec![0.25, 0.75]));
}

#[test]
fn a_derived_loader_has_the_runs_data_and_in_each_pass_its_sources() {
    let daemon = Daemon::start();
    let mut training = daemon.loader().follow_edits(false).connect().unwrap();
    let mut validation = training.derive().set("mode", "eval").connect().unwrap();
    let mut pass = || {
        validation.seek(0).unwrap();
        std::iter::from_fn(|| validation.next_batch().unwrap()).map(|batch| batch.num_seeds()).sum::<usize>()
    };
    fs::write(daemon.path("ring/edges.csv"), "src,dst\nx,y\n").unwrap();
    let unrelated = daemon.loader().connect().err().unwrap();
    assert!(unrelated.to_string().contains("has other ids"), "{unrelated}");

    fs::write(daemon.path("mix.yaml"), "names_weights: {ring: 1}\nglobal_batch_size: 8\nfanouts: [1, 1]\n").unwrap();
    daemon.command("reload").stdout(Stdio::null()).status().unwrap();
    assert!(take(&mut training, 30).iter().all(|batch| batch.sources().len() == 2));
    assert_eq!(pass(), 50);
    assert!(training.sync(|own| Ok(vec![own])).unwrap());
    take(&mut training, 1);
    assert_eq!(pass(), 20);
}

#[test]
fn a_batchs_nodes_have_their_original_ids() {
    let daemon = Daemon::start();
    fs::write(daemon.path("hoop/edges.csv"), "src,dst\nn0,n1\nn1,n2\nn2,n0\n").unwrap();
    let mut loader = daemon.loader().set("global_batch_size", 4).connect().unwrap();
    let batch = take(&mut loader, 1).remove(0);
    let expected = batch.node_source().iter().zip(batch.node_ids()).map(|(source, &number)| match source {
        0 => OriginalId::Integer(number.into()),
        _ => OriginalId::Text(format!("n{number}")),
    });
    assert_eq!(loader.original_ids(&batch, None).unwrap(), Vec::from_iter(expected));
    assert!(loader.original_ids(&batch, Some("user")).is_err());
}

#[test]
fn a_seek_after_a_resume_counts_from_the_checkpoint() {
    let daemon = Daemon::start();
    let mut first = daemon.loader().connect().unwrap();
    take(&mut first, 10);
    daemon.edit([1, 3]);
    take(&mut first, 30);
    let (state, expected) = (first.state_dict().unwrap(), take(&mut first, 5));
    let mut resumed = daemon.loader().connect().unwrap();
    resumed.load_state_dict(&state, true).unwrap();
    resumed.seek(43).unwrap();
    assert_eq!(frames(&take(&mut resumed, 2)), frames(&expected[3..]));
    assert!(matches!(resumed.seek(20), Err(Error::Refused { kind: ErrorKind::Run, .. })));
}

#[test]
fn requests_give_the_same_batches_one_by_one_ahead_and_through_a_crash() {
    let mut daemon = Daemon::start();
    let of_size = |size: i64| Seeds::nodes((0..size).map(|node| node * 7 % 30)).source("hoop");
    let all_seeds = [3, 500, 31, 0, 70].repeat(4).into_iter().map(of_size).collect::<Vec<_>>();
    let (mut one, mut each) = (daemon.loader().connect().unwrap(), daemon.loader().connect().unwrap());
    let expected: Vec<_> = all_seeds.iter().map(|seeds| one.sample(seeds).unwrap()).collect();
    assert_eq!(expected[0].node_ids(), [0, 7, 14, 1, 8, 15, 2, 9, 16]);

    each.sample_each(&all_seeds).take(2).for_each(drop);
    for (index, batch) in each.sample_each(&all_seeds).enumerate() {
        assert_eq!(batch.unwrap().frame(), expected[index].frame());
        if index == 6 {
            daemon.restart();
        }
    }
    assert_eq!(each.next_batch().unwrap().unwrap().frame(), one.next_batch().unwrap().unwrap().frame());

    let outcomes: Vec<_> = each.sample_each([of_size(1), Seeds::nodes([30]).source("hoop"), of_size(2)]).collect();
    assert!(matches!(&outcomes[..], [Ok(_), Err(Error::BadArgument(message)), Ok(_)] if message.contains("number 30")));
    let flood = Seeds::nodes(std::iter::repeat_n(0, (1 << 24) + 1));
    assert!(matches!(each.sample(&flood), Err(Error::Refused { kind: ErrorKind::Limit, .. })));
}

#[test]
fn a_config_gets_a_daemon_of_its_own() {
    const HOME: &str = "GRAPHFEED_TEST_HOME";
    // The daemon is found through the environment, which a test can set only for another process.
    let Some(home) = std::env::var_os(HOME).map(PathBuf::from) else {
        let (home, mut again) = (TempDir::new().unwrap(), Command::new(std::env::current_exe().unwrap()));
        again.arg("a_config_gets_a_daemon_of_its_own").current_dir(home.path()).env(HOME, home.path());
        again.env("GRAPHFEED_BIN", BINARY).env("GRAPHFEED_CACHE_DIR", home.path().join("cache"));
        let output = again.output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    };
    fs::create_dir(home.join("chat")).unwrap();
    fs::write(home.join("chat/edges.csv"), "src,dst,time\nbo,al,1\ncy,al,2\ndi,al,3\n").unwrap();
    let config = json!({"names_weights": {"chat": 1}, "task": "link", "temporal": true, "fanouts": [-1]});
    let mut loader = Loader::from_config(&config).unwrap().connect().unwrap();
    let text = |id: &str| OriginalId::Text(id.to_owned());
    assert_eq!(loader.node_numbers("chat", &[text("di"), text("al")], None).unwrap(), [3, 0]);
    assert!(
        matches!(loader.node_numbers("chat", &[text("ed")], None), Err(Error::BadArgument(it)) if it.contains("ed"))
    );

    let seeds = Seeds::edges([[3, 0], [2, 1]]).negatives([1, 2, 3, 0]).time(SeedTimes::Integers(vec![3, 2]));
    let batch = loader.sample(&seeds).unwrap();
    let dst = batch.edge_label_index().unwrap()[1].iter().map(|&position| batch.node_ids()[position as usize]);
    assert_eq!((Vec::from_iter(dst), batch.num_sampled_edges()), (vec![0, 1, 1, 3, 2, 0], &[3][..]));
}
