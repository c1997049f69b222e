use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, ExitStatus, Stdio};

use rustix::process::Signal;
use tokio::sync::mpsc;

use crate::process::Process;
use crate::wait::{soon, until};

/// A worker process that a test talks to by lines. It is killed when dropped.
///
/// Make the worker a `[[bin]]` of the test's package, and pass `env!("CARGO_BIN_EXE_<name>")`.
/// Its standard error goes to the test's.
pub struct Child {
    process: Process,
    lines: mpsc::UnboundedReceiver<String>,
}

impl Child {
    /// Runs a program with arguments.
    pub fn start(program: impl AsRef<OsStr>, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self::spawn(Command::new(program).args(args))
    }

    /// Runs a prepared command, taking over its standard input and output.
    pub fn spawn(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process::spawn(command, Signal::KILL, "Is it a binary of this package?");
        let output = BufReader::new(process.child.stdout.take().expect("the output is piped"));
        let (sender, lines) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { process, lines }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.process.child.id()
    }

    /// Writes a line to the worker.
    pub fn send(&mut self, line: &str) {
        let input = self.process.child.stdin.as_mut().expect("the worker's input is closed");
        input.write_all(format!("{line}\n").as_bytes()).expect("the worker has exited");
    }

    /// The worker's next line, or `None` once its output has ended.
    pub async fn next_line(&mut self) -> Option<String> {
        soon("a line from a worker", self.lines.recv()).await
    }

    /// The worker's next line, which must come.
    pub async fn line(&mut self) -> String {
        self.next_line().await.expect("the worker exited without another line")
    }

    /// Asserts what the worker's next line is.
    pub async fn expect(&mut self, line: &str) {
        assert_eq!(self.line().await, line, "the worker's next line");
    }

    /// Kills the worker with `SIGKILL`, and returns once it is gone.
    pub fn kill(&mut self) {
        self.process.stop();
    }

    /// Suspends the worker with `SIGSTOP`, and returns once it has stopped.
    pub fn pause(&mut self) {
        self.process.pause();
    }

    /// Lets a paused worker go on.
    pub fn resume(&mut self) {
        self.process.resume();
    }

    /// Closes the worker's input and waits for it to exit. Its remaining lines can still be read.
    pub async fn finish(&mut self) -> ExitStatus {
        self.process.child.stdin = None;
        until("a worker to exit", || self.process.has_exited()).await;
        self.process.child.wait().expect("the worker has exited")
    }
}
