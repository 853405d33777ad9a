//! Lets a private daemon end with the process that started it.

use std::io::stdin;
use std::os::unix::process::parent_id;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// It holds the other end of a pipe that is our standard input.
///
/// Sandboxes refuse `pidfd_open`, and `PR_SET_PDEATHSIG` would fire when the thread that started us ends.
#[derive(Clone, Copy)]
pub struct ParentProcess {
    id: u32,
}

impl ParentProcess {
    pub fn now() -> Self {
        Self { id: parent_id() }
    }

    pub fn has_ended(self) -> bool {
        // A child that the parent has forked may keep the pipe open, and then only our new parent shows the end.
        is_pipe_closed() || parent_id() != self.id
    }

    pub async fn ended(self) {
        while !self.has_ended() {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

fn is_pipe_closed() -> bool {
    let input = stdin();
    let mut polled = [PollFd::new(&input, PollFlags::empty())];
    poll(&mut polled, Some(&Timespec::default())).is_ok() && polled[0].revents().contains(PollFlags::HUP)
}
