//! Lets a private daemon end with the process that started it.

use std::io::stdin;
use std::os::unix::process::parent_id;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Resolves when the parent has ended. The parent holds the other end of a pipe that is our standard input.
///
/// Sandboxes refuse `pidfd_open`, and `PR_SET_PDEATHSIG` would fire when the thread that started us ends.
pub fn ended() -> impl Future<Output = ()> {
    let parent = parent_id();
    async move {
        // A child that the parent has forked may keep the pipe open, and then only our new parent shows the end.
        while !is_pipe_closed() && parent_id() == parent {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

fn is_pipe_closed() -> bool {
    let input = stdin();
    let mut polled = [PollFd::new(&input, PollFlags::empty())];
    poll(&mut polled, Some(&Timespec::default())).is_ok() && polled[0].revents().contains(PollFlags::HUP)
}
