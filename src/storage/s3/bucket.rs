//! Requests to one bucket, each with its retries and its deadline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use object_store::aws::AmazonS3;
use parking_lot::Mutex;

use super::failure::S3Failure;
use super::settings::S3Settings;
use crate::storage::runtime::shared_runtime;

/// Totals over all buckets. An error is a request that the store did not serve, even if a retry made it good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct S3Counters {
    pub requests: u64,
    pub errors: u64,
}

/// After a call finds the store down, others fail at once for this long, so that many sources share one wait.
const FAIL_FAST_FOR: Duration = Duration::from_secs(3);
const MAX_ATTEMPTS: u32 = 8;
/// No attempt starts later than this many timeouts after the first.
const TIMEOUTS_FOR_RETRIES: u32 = 2;
/// This ends an answer that trickles in, and so is never silent for a whole timeout.
const TIMEOUTS_PER_ATTEMPT: u32 = 6;
/// The pauses double from this part of the timeout. With the default they add up to between 3 s and 6 s.
const FIRST_PAUSES_PER_TIMEOUT: u32 = 200;

pub struct S3Bucket {
    name: String,
    counters: Arc<Mutex<S3Counters>>,
    client: Mutex<Option<BucketClient>>,
    outage: Mutex<Option<(Instant, S3Failure)>>,
}

#[derive(Clone)]
struct BucketClient {
    store: AmazonS3,
    timeout: Duration,
    signs_requests: bool,
}

impl S3Bucket {
    pub fn new(name: &str, counters: Arc<Mutex<S3Counters>>) -> Self {
        Self { name: name.to_owned(), counters, client: Mutex::default(), outage: Mutex::default() }
    }

    /// Makes a request that changes nothing, and so may be repeated.
    pub(super) fn call<T: Send + 'static, F: Future<Output = Result<T, S3Failure>> + Send + 'static>(
        &self,
        request: impl Fn(AmazonS3) -> F,
    ) -> Result<T, S3Failure> {
        if let Some((_, failure)) = self.outage.lock().as_ref().filter(|(since, _)| since.elapsed() < FAIL_FAST_FOR) {
            return Err(failure.clone());
        }
        let client = self.client()?;
        let last_start = Instant::now() + client.timeout * TIMEOUTS_FOR_RETRIES;
        let (mut pause, mut attempts) = (client.timeout / FIRST_PAUSES_PER_TIMEOUT, 0);
        loop {
            self.counters.lock().requests += 1;
            let failure = match client.attempt(request(client.store.clone())) {
                Err(failure @ S3Failure::Unavailable(_)) => failure,
                outcome => return outcome,
            };
            self.counters.lock().errors += 1;
            attempts += 1;
            if attempts == MAX_ATTEMPTS || Instant::now() + pause > last_start {
                *self.outage.lock() = Some((Instant::now(), failure.clone()));
                return Err(failure);
            }
            // Hosts that were throttled together must not come back together.
            std::thread::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0));
            pause *= 2;
        }
    }

    /// A failure is not kept, so that mending the file of certificates needs no restart.
    fn client(&self) -> Result<BucketClient, S3Failure> {
        let mut client = self.client.lock();
        if let Some(client) = &*client {
            return Ok(client.clone());
        }
        let settings = S3Settings::from_environment();
        let new = BucketClient {
            store: settings.store(&self.name).map_err(S3Failure::Refused)?,
            timeout: settings.timeout().map_err(S3Failure::Refused)?,
            signs_requests: settings.signs_requests(),
        };
        Ok(client.insert(new).clone())
    }
}

impl BucketClient {
    fn attempt<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T, S3Failure>> + Send + 'static,
    ) -> Result<T, S3Failure> {
        let credentials = self.signs_requests.then(|| self.store.credentials().clone());
        let signed_request = async move {
            // Asked for apart, so that a 404 from the service that gives keys is not taken for a missing object.
            if let Some(credentials) = credentials {
                credentials.get_credential().await.map_err(|error| S3Failure::from(error).of_credentials())?;
            }
            request.await
        };
        let (sender, receiver) = crossbeam_channel::bounded(1);
        let runtime = shared_runtime().map_err(S3Failure::Refused)?;
        let task = runtime.spawn(async move { drop(sender.send(signed_request.await)) });
        let limit = self.timeout * TIMEOUTS_PER_ATTEMPT;
        let outcome = receiver.recv_timeout(limit);
        task.abort();
        outcome.unwrap_or_else(|error| match error {
            RecvTimeoutError::Timeout => {
                Err(S3Failure::Unavailable(format!("an answer took over {}", humantime::format_duration(limit))))
            }
            RecvTimeoutError::Disconnected => Err(S3Failure::Unavailable("the S3 client panicked".to_owned())),
        })
    }
}
