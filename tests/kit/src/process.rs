//! Processes and folders that do not outlive the test process.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use crate::wait::block_until;

/// Runs a command if the test process ends without dropping this, as under `kill -9`.
///
/// It is a shell that reads from a pipe, which the system closes when the test process ends.
struct Watchdog(Child);

impl Watchdog {
    fn new(command: &[&OsStr]) -> Self {
        let shell = Command::new("sh")
            .args(["-c", r#"read -r line; "$@""#, "watchdog"])
            .args(command)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of the reach of Ctrl-C.
            .process_group(0)
            .spawn();
        Self(shell.expect("cannot run `sh`"))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary folder.
pub(crate) struct Folder {
    dir: TempDir,
    _watchdog: Watchdog,
}

impl Folder {
    pub(crate) fn new() -> Self {
        let dir = TempDir::with_prefix("testkit-").expect("cannot make a temporary folder");
        let watchdog = Watchdog::new(&["rm".as_ref(), "-rf".as_ref(), dir.path().as_ref()]);
        Self { dir, _watchdog: watchdog }
    }

    pub(crate) fn path(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: &str) {
        fs::write(self.file(name), contents).expect("cannot write to the temporary folder");
    }
}

/// A process that gets `stop_signal` when it is dropped.
pub(crate) struct Process {
    pub(crate) child: Child,
    stop_signal: Signal,
    paused: bool,
    watchdog: Option<Watchdog>,
}

impl Process {
    /// `advice` says what to do if the program is missing.
    pub(crate) fn spawn(command: &mut Command, stop_signal: Signal, advice: &str) -> Self {
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}. {advice}", command.get_program()));
        let (signal, pid) = (format!("-{}", stop_signal.as_raw()), child.id().to_string());
        let watchdog = Watchdog::new(&["kill", &signal, &pid].map(OsStr::new));
        Self { child, stop_signal, paused: false, watchdog: Some(watchdog) }
    }

    /// Waits until the process is ready, or returns the log of one that exited first.
    ///
    /// Reading its log, unlike connecting to its port, cannot mistake another server for this one.
    pub(crate) fn await_ready(mut self, log: &Log, ready_text: &str) -> Result<Self, String> {
        block_until(&format!("a server to log `{ready_text}`"), || {
            self.has_exited() || log.read().contains(ready_text)
        });
        if self.has_exited() { Err(log.read()) } else { Ok(self) }
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        let exited = self.child.try_wait().expect("cannot check on a child process").is_some();
        if exited {
            // Its id may now go to another process.
            self.watchdog = None;
        }
        exited
    }

    pub(crate) fn is_responsive(&mut self) -> bool {
        !self.paused && !self.has_exited()
    }

    /// Returns once the process has really stopped.
    pub(crate) fn pause(&mut self) {
        self.signal(Signal::STOP);
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), stopped).expect("the process has exited");
        self.paused = true;
    }

    pub(crate) fn resume(&mut self) {
        self.signal(Signal::CONT);
        self.paused = false;
    }

    /// Returns once the process is gone.
    pub(crate) fn stop(&mut self) {
        self.signal(self.stop_signal);
        self.watchdog = None;
        let _ = self.child.wait();
    }

    fn signal(&mut self, signal: Signal) {
        if !self.has_exited() {
            kill_process(Pid::from_child(&self.child), signal).expect("cannot signal a child process");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A server's output.
pub(crate) struct Log(PathBuf);

impl Log {
    /// Makes the command run in the folder and write to a new log there.
    pub(crate) fn capture(command: &mut Command, folder: &Folder) -> Self {
        let path = folder.file("server.log");
        let file = File::create(&path).expect("cannot create a log");
        let copy = file.try_clone().expect("cannot share a log");
        command.current_dir(folder.path()).stdin(Stdio::null()).stdout(file).stderr(copy);
        Self(path)
    }

    pub(crate) fn read(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.0).expect("cannot read a log")).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_watchdog_kills_even_a_paused_process_when_its_pipe_closes() {
        let mut process = Process::spawn(Command::new("sleep").arg("600"), Signal::KILL, "");
        process.pause();
        process.watchdog.as_mut().unwrap().0.stdin = None;
        block_until("the watchdog to act", || process.has_exited());
        assert!(!process.child.wait().unwrap().success());
    }
}
