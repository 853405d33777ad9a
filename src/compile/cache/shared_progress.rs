//! Shows a build's progress to those who wait for it, in this process or another.
//!
//! With `Loader.from_file` each rank has its own daemon, and the rank that draws the bar may not be the one whose
//! daemon compiles. The progress is an extended attribute of the folder being built, so it is no part of the entry.
//! On a file system that has none, the others show only that they wait.

use std::path::Path;
use std::thread;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};

use crate::work::{Progress, ProgressStage};

const ATTRIBUTE: &str = "user.graphfeed.progress";
const MAX_ATTRIBUTE_BYTES: usize = 2048;
const INTERVAL: Duration = Duration::from_millis(200);
const WAITING: &str = "waiting for a compile of the same graph";

pub fn share_during<T>(folder: &Path, progress: &Progress, build: impl FnOnce() -> T) -> T {
    let (running, finished) = crossbeam_channel::bounded::<()>(0);
    let share = || {
        while finished.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let stage = serde_json::to_vec(&progress.stage()).unwrap_or_default();
            let _ = setxattr(folder, ATTRIBUTE, &stage, XattrFlags::empty());
        }
        let _ = removexattr(folder, ATTRIBUTE);
    };
    thread::scope(|scope| {
        let _running = running;
        // A compile matters more than its progress, so failing to show that is no error.
        let _ = thread::Builder::new().name("progress".to_owned()).spawn_scoped(scope, share);
        build()
    })
}

/// Makes `progress` say how far the build in `folder` has come.
pub fn follow(folder: &Path, progress: &Progress) {
    let mut bytes = [0; MAX_ATTRIBUTE_BYTES];
    let len = getxattr(folder, ATTRIBUTE, &mut bytes[..]).unwrap_or(0);
    progress.set(match serde_json::from_slice::<ProgressStage>(&bytes[..len]) {
        Ok(stage) => ProgressStage { activity: format!("{WAITING}: {}", stage.activity), ..stage },
        Err(_) => ProgressStage { activity: WAITING.to_owned(), percent: None },
    });
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn those_who_wait_see_the_builds_progress_while_it_lasts() {
        // The temporary folder may be a tmpfs, which has no such attributes before Linux 6.6.
        let folder = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let (builder, waiter) = (Progress::default(), Progress::default());
        builder.begin("sorting", 5);
        builder.advance(2);
        let deadline = Instant::now() + Duration::from_secs(120);
        share_during(folder.path(), &builder, || {
            while waiter.to_string() != format!("{WAITING}: sorting, 40%") {
                assert!(Instant::now() < deadline, "{waiter}");
                thread::sleep(Duration::from_millis(10));
                follow(folder.path(), &waiter);
            }
        });
        follow(folder.path(), &waiter);
        assert_eq!(waiter.to_string(), WAITING);
    }
}
