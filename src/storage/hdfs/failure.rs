//! Runs hdfs-native's futures under a deadline, and sorts their errors by what should happen next.

use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use hdfs_native::HdfsError;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::storage::runtime::shared_runtime;
use crate::storage::{Location, StorageError};

/// Exceptions with which a NameNode says "not now".
const PASSING_EXCEPTIONS: [&str; 4] =
    ["ObserverRetryOnActiveException", "RetriableException", "SafeModeException", "NoNamenodesAvailableException"];

#[derive(Clone, Debug)]
pub(super) enum HdfsFailure {
    Silent(Duration),
    Unavailable(String),
    NotFound,
    Refused(String),
}

pub(super) fn runtime() -> Result<&'static Handle, HdfsFailure> {
    shared_runtime().map_err(HdfsFailure::Refused)
}

/// When a call last heard from the cluster. One that takes many answers, as a listing does, marks each.
#[derive(Clone)]
pub(super) struct LastAnswer(Arc<Mutex<Instant>>);

impl LastAnswer {
    pub fn mark(&self) {
        *self.0.lock() = Instant::now();
    }

    fn age(&self) -> Duration {
        self.0.lock().elapsed()
    }
}

pub(super) fn within<T: Send + 'static>(
    limit: Duration,
    call: impl Future<Output = hdfs_native::Result<T>> + Send + 'static,
) -> Result<T, HdfsFailure> {
    until_silent_for(limit, |_| call)
}

/// The clock is kept on the calling thread, because Kerberos blocks inside these futures, where no timer could fire.
pub(super) fn until_silent_for<T: Send + 'static, F: Future<Output = hdfs_native::Result<T>> + Send + 'static>(
    limit: Duration,
    call: impl FnOnce(LastAnswer) -> F,
) -> Result<T, HdfsFailure> {
    let (sender, receiver) = crossbeam_channel::bounded(1);
    let runtime = runtime()?;
    let last_answer = LastAnswer(Arc::new(Mutex::new(Instant::now())));
    let call = call(last_answer.clone());
    let task = runtime.spawn(async move { drop(sender.send(call.await)) });
    let outcome = loop {
        match receiver.recv_timeout(limit.saturating_sub(last_answer.age())) {
            Err(RecvTimeoutError::Timeout) if last_answer.age() < limit => {}
            outcome => break outcome,
        }
    };
    task.abort();
    match outcome {
        Ok(result) => result.map_err(HdfsFailure::from),
        Err(RecvTimeoutError::Timeout) => Err(HdfsFailure::Silent(limit)),
        Err(RecvTimeoutError::Disconnected) => Err(HdfsFailure::Unavailable("the HDFS client panicked".to_owned())),
    }
}

impl HdfsFailure {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Silent(_) | Self::Unavailable(_))
    }

    pub fn at(self, at: &Location) -> StorageError {
        let at = at.clone();
        match self {
            Self::Silent(limit) => {
                StorageError::Unavailable { at, reason: format!("no answer in {}", humantime::format_duration(limit)) }
            }
            Self::Unavailable(reason) => StorageError::Unavailable { at, reason },
            Self::NotFound => StorageError::NotFound { at },
            Self::Refused(reason) => StorageError::Refused { at, reason },
        }
    }

    fn from_exception(class: &str, message: &str) -> Self {
        let class = class.rsplit('.').next().unwrap_or(class);
        // The rest is a Java stack trace.
        let message = message.lines().next().unwrap_or_default();
        match class {
            "FileNotFoundException" | "ParentNotDirectoryException" => Self::NotFound,
            // How a NameNode reports a path that leads through a file.
            "AccessControlException" if message.contains("is not a directory") => Self::NotFound,
            "StandbyException" => Self::Unavailable("no NameNode is active".to_owned()),
            _ if PASSING_EXCEPTIONS.contains(&class) => Self::Unavailable(format!("{class}: {message}")),
            _ => Self::Refused(format!("HDFS refused: {message} ({class})")),
        }
    }
}

impl From<HdfsError> for HdfsFailure {
    fn from(error: HdfsError) -> Self {
        match error {
            HdfsError::FileNotFound(_) => Self::NotFound,
            // A NameNode says why it hangs up on a client without Kerberos, or on a proxy user, but the library drops
            // its words.
            HdfsError::IOError(cause) if matches!(cause.kind(), ConnectionAborted | ConnectionReset | BrokenPipe) => {
                let hint = "if it requires Kerberos, set HADOOP_CONF_DIR or `hdfs.config_dir` to its configuration, \
                            and check that the login may act for any `hdfs.user` or HADOOP_PROXY_USER";
                Self::Unavailable(format!("the cluster closed the connection; {hint}"))
            }
            HdfsError::IOError(cause) => Self::Unavailable(cause.to_string()),
            // The library's own text lists every field of every replica.
            HdfsError::DataTransferError(_) | HdfsError::ChecksumError | HdfsError::ErasureCodingError(_) => {
                Self::Unavailable("no DataNode could give a sound copy of one of the file's blocks".to_owned())
            }
            HdfsError::RPCError(class, message) | HdfsError::FatalRPCError(class, message) => {
                Self::from_exception(&class, &message)
            }
            HdfsError::GSSAPIError(_, _, message) if message.contains("Cannot contact any KDC") => {
                Self::Unavailable(format!("Kerberos: {message}"))
            }
            HdfsError::GSSAPIError(_, _, message) => Self::Refused(format!(
                "Kerberos login failed: {message}; check `hdfs.principal` and `hdfs.keytab`, or run kinit"
            )),
            HdfsError::OperationFailed(message) if message.contains("libgssapi") => Self::Refused(
                "Kerberos needs libgssapi_krb5.so.2; install libgssapi-krb5-2 (Debian) or krb5-libs (RHEL)".to_owned(),
            ),
            HdfsError::UnsupportedFeature(message) if message.contains("encryption zone") => {
                Self::Refused("graphfeed cannot read an HDFS encryption zone; copy the files out of it".to_owned())
            }
            other => Self::Refused(other.to_string()),
        }
    }
}
