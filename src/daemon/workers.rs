//! The threads that compute, shared between runs by the time that their jobs take.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::batch::Scratch;

/// A worker with nothing to do gives its scratch memory back after this long.
const IDLE_AFTER: Duration = Duration::from_secs(60);

type Job = Box<dyn FnOnce(&mut Scratch) + Send>;

pub struct Workers {
    queue: Arc<Mutex<FairQueue<Job>>>,
    /// A token for each queued job, up to one for each thread: a woken thread works until the queue is empty.
    wake: Sender<()>,
    pub count: usize,
}

/// One run's claim on the workers.
pub struct WorkerTime {
    id: u64,
    /// Worker time used, on the queue's clock.
    used_ns: AtomicU64,
    last_job_ns: AtomicU64,
}

impl WorkerTime {
    pub fn new() -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Relaxed), used_ns: 0.into(), last_job_ns: 0.into() })
    }

    /// Replaces the estimate that a job was charged with the time that it took.
    fn settle(&self, estimate_ns: u64, taken_ns: u64) {
        self.used_ns.fetch_add(taken_ns.wrapping_sub(estimate_ns), Relaxed);
        self.last_job_ns.store(taken_ns, Relaxed);
    }
}

/// Start-time fair queueing. Each connection's prefetch window bounds its length.
struct FairQueue<J> {
    waiting: BTreeMap<u64, (Arc<WorkerTime>, VecDeque<J>)>,
    clock_ns: u64,
}

impl<J> FairQueue<J> {
    fn new() -> Self {
        Self { waiting: BTreeMap::new(), clock_ns: 0 }
    }

    fn push(&mut self, time: &Arc<WorkerTime>, job: J) {
        let (_, jobs) = self.waiting.entry(time.id).or_insert_with(|| {
            // A run saves up no credit while it asks for nothing.
            time.used_ns.fetch_max(self.clock_ns, Relaxed);
            (time.clone(), VecDeque::new())
        });
        jobs.push_back(job);
    }

    /// The oldest job of the run that has used least, and the estimate charged for it.
    fn pop(&mut self) -> Option<(J, Arc<WorkerTime>, u64)> {
        let (time, jobs) = self.waiting.values_mut().min_by_key(|(time, _)| time.used_ns.load(Relaxed))?;
        let (job, time) = (jobs.pop_front()?, time.clone());
        if jobs.is_empty() {
            self.waiting.remove(&time.id);
        }
        let estimate_ns = time.last_job_ns.load(Relaxed);
        self.clock_ns = self.clock_ns.max(time.used_ns.fetch_add(estimate_ns, Relaxed));
        Some((job, time, estimate_ns))
    }
}

impl Workers {
    pub fn start(threads: usize) -> io::Result<Self> {
        let queue = Arc::new(Mutex::new(FairQueue::new()));
        let (wake, woken) = crossbeam_channel::bounded(threads);
        for index in 0..threads {
            let (queue, woken) = (queue.clone(), woken.clone());
            std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || work(&queue, &woken))?;
        }
        Ok(Self { queue, wake, count: threads })
    }

    /// Queues a job. The receiver fails if the job panics; dropping it skips a job that has not begun.
    pub fn run<T: Send + 'static>(
        &self,
        time: &Arc<WorkerTime>,
        job: impl FnOnce(&mut Scratch) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        let job = move |scratch: &mut Scratch| {
            if !sender.is_closed() {
                sender.send(job(scratch)).ok();
            }
        };
        self.queue.lock().push(time, Box::new(job));
        self.wake.try_send(()).ok();
        receiver
    }
}

fn work(queue: &Mutex<FairQueue<Job>>, woken: &Receiver<()>) {
    let mut scratch = Scratch::default();
    let next_job = || queue.lock().pop();
    loop {
        if woken.recv_timeout(IDLE_AFTER).is_err() {
            scratch = Scratch::default();
            let Ok(()) = woken.recv() else { return };
        }
        while let Some((job, time, estimate_ns)) = next_job() {
            let started = Instant::now();
            if catch_unwind(AssertUnwindSafe(|| job(&mut scratch))).is_err() {
                // Half-updated tables would corrupt the next batch, which may be another run's.
                scratch = Scratch::default();
            }
            time.settle(estimate_ns, started.elapsed().as_nanos() as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_get_equal_time_whatever_their_jobs_cost_and_however_many_they_queue() {
        let mut queue = FairQueue::new();
        let runs = [(WorkerTime::new(), 1_000, 32), (WorkerTime::new(), 30_000, 2), (WorkerTime::new(), 7_000, 4)];
        let mut used_ns = [0u64; 3];
        let serve = |queue: &mut FairQueue<usize>, used_ns: &mut [u64; 3]| {
            for _ in 0..5_000 {
                let (run, time, estimate_ns) = queue.pop().unwrap();
                time.settle(estimate_ns, runs[run].1);
                used_ns[run] += runs[run].1;
                queue.push(&time, run);
            }
        };
        let join =
            |queue: &mut FairQueue<usize>, run: usize| (0..runs[run].2).for_each(|_| queue.push(&runs[run].0, run));
        join(&mut queue, 0);
        join(&mut queue, 1);
        serve(&mut queue, &mut used_ns);
        assert!(used_ns[0].abs_diff(used_ns[1]) <= 30_000, "{used_ns:?}");

        used_ns = [0; 3];
        join(&mut queue, 2);
        serve(&mut queue, &mut used_ns);
        assert!(used_ns[0].abs_diff(used_ns[2]) <= 30_000, "a latecomer must not catch up: {used_ns:?}");
    }

    #[test]
    fn a_panic_fails_one_job_only() {
        let (workers, time) = (Workers::start(1).unwrap(), WorkerTime::new());
        let (broken, sound) = (workers.run(&time, |_| panic!("in one batch")), workers.run(&time, |_| 7));
        assert!(broken.blocking_recv().is_err());
        assert_eq!(sound.blocking_recv(), Ok(7));
    }
}
