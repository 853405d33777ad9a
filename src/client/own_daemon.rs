//! The daemon behind [`Loader::from_config`](super::Loader::from_config), in a folder that only its user can enter.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::error::Error;

pub(super) const STREAM: &str = "config";
const START_TIMEOUT: Duration = Duration::from_secs(60);
const START_PAUSE: Duration = Duration::from_millis(5);
/// A socket's path has at most 107 bytes.
const LONGEST_TEMP_PATH: usize = 50;

/// It ends when this is dropped, or with this process.
#[derive(Debug)]
pub(super) struct OwnDaemon {
    folder: TempDir,
    process: Mutex<Option<Child>>,
}

impl OwnDaemon {
    pub fn for_config(config: &Value) -> Result<Self, Error> {
        let not_a_map = || Error::BadArgument("a config is a JSON object with a stream file's keys".to_owned());
        let mut keys = config.as_object().ok_or_else(not_a_map)?.clone();
        // Paths count from the working directory, since there is no file.
        if let Some(root) = keys.get("data_root").map_or(Some("."), Value::as_str).filter(|root| !root.contains("://"))
        {
            keys.insert("data_root".to_owned(), json!(std::path::absolute(root)?.to_string_lossy()));
        }
        let temp = Some(std::env::temp_dir()).filter(|temp| temp.as_os_str().len() <= LONGEST_TEMP_PATH);
        let mut builder = tempfile::Builder::new();
        builder.prefix("graphfeed-config-").permissions(Permissions::from_mode(0o700));
        let folder = builder.tempdir_in(temp.as_deref().unwrap_or(Path::new("/tmp")))?;
        fs::create_dir(folder.path().join("streams"))?;
        fs::write(folder.path().join(format!("streams/{STREAM}.yaml")), format!("{:#}\n", Value::Object(keys)))?;
        Ok(Self { folder, process: Mutex::default() })
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("graphfeed.sock")
    }

    /// Starts it unless it is running.
    pub fn revive(&self) -> Result<(), Error> {
        let (mut process, deadline) = (self.process.lock(), Instant::now() + START_TIMEOUT);
        let mut has_started = false;
        loop {
            let is_running = process.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)));
            if is_running && UnixStream::connect(self.socket()).is_ok() {
                return Ok(());
            }
            if has_started && !is_running || Instant::now() > deadline {
                let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
                let problem = format!("the loader's own daemon did not start: {}", log.lines().last().unwrap_or(""));
                return Err(io::Error::other(problem).into());
            }
            if !is_running {
                (*process, has_started) = (Some(self.spawn()?), true);
            }
            std::thread::sleep(START_PAUSE);
        }
    }

    fn spawn(&self) -> io::Result<Child> {
        let (folder, binary) = (self.folder.path(), std::env::var_os("GRAPHFEED_BIN").unwrap_or("graphfeed".into()));
        let mut command = Command::new(&binary);
        command.arg("serve").arg(folder.join("streams")).arg("--exit-with-parent");
        command.arg("--socket").arg(self.socket()).arg("--state-dir").arg(folder.join("state"));
        // What systemd tells the trainer is not meant for its child, and nor is a Ctrl-C.
        for name in ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "LISTEN_FDS", "LISTEN_PID"] {
            command.env_remove(name);
        }
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(File::create(folder.join("log"))?);
        command.spawn().map_err(|error| {
            io::Error::other(format!("cannot start {}: {error}; install it, or set GRAPHFEED_BIN", binary.display()))
        })
    }
}

impl Drop for OwnDaemon {
    fn drop(&mut self) {
        if let Some(mut child) = self.process.get_mut().take() {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}
