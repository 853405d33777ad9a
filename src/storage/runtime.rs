//! The threads on which calls to HDFS and S3 run, apart from the daemon's own.

use std::sync::LazyLock;
use std::thread::available_parallelism;

use tokio::runtime::{Builder, Handle, Runtime};

/// These threads verify checksums and decrypt. Eight keep up with the fastest networks.
const MAX_THREADS: usize = 8;

pub(super) fn shared_runtime() -> Result<&'static Handle, String> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        let threads = available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
        Builder::new_multi_thread().worker_threads(threads).thread_name("storage").enable_all().build()
    });
    RUNTIME.as_ref().map(Runtime::handle).map_err(|cause| format!("cannot start threads: {cause}"))
}
