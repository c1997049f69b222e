use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use rustix::process::{Signal, geteuid};

use crate::port::{Port, start_on_free_port};
use crate::process::{Folder, Log, Process};

const ADVICE: &str =
    "Run tests/run, which installs PostgreSQL, or put the folder of its `initdb` on the PATH.";

/// A PostgreSQL server with one empty database.
pub struct Postgres {
    _process: Process,
    _folder: Folder,
    port: Port,
    log: Log,
}

impl Postgres {
    /// Creates the database and starts the server, which takes about a second.
    pub fn start() -> Self {
        let (binaries, folder) = (find_binaries(), Folder::new());
        let command = |program: &str| {
            let mut command = unprivileged(binaries.join(program), &folder);
            command.env("LC_ALL", "C").args(["-D", "data"]);
            command
        };

        let initdb = command("initdb")
            .args(["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync"])
            .output()
            .expect("cannot run initdb");
        assert!(initdb.status.success(), "initdb failed:\n{}", String::from_utf8_lossy(&initdb.stderr));

        let (port, (process, log)) = start_on_free_port(|port| {
            let mut server = command("postgres");
            server.args(["-h", "127.0.0.1", "-p", &port.to_string()]);
            server.args(["--unix_socket_directories=", "--fsync=off", "--logging_collector=off"]);
            let log = Log::capture(&mut server, &folder);
            // Unlike `SIGKILL`, this also ends its workers and frees its shared memory.
            let process = Process::spawn(&mut server, Signal::QUIT, ADVICE);
            Ok((process.await_ready(&log, "ready to accept connections")?, log))
        });
        Self { _process: process, _folder: folder, port, log }
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// `postgres://postgres@127.0.0.1:PORT/postgres`. No password is needed.
    pub fn url(&self) -> String {
        url_at(self.port())
    }

    /// The errors that the server has logged, one for each failed statement.
    pub fn errors(&self) -> Vec<String> {
        self.log.read().lines().filter(|line| line.contains("ERROR:")).map(str::to_owned).collect()
    }

    /// A command for one of PostgreSQL's own programs, such as `pgbench`.
    pub fn program(name: &str) -> Command {
        // The folder on the `PATH` may hold links to just some of them.
        let server = fs::canonicalize(find_binaries().join("postgres")).expect("the server's binary exists");
        Command::new(server.with_file_name(name))
    }
}

pub(crate) fn url_at(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}

/// A command that runs in the folder. PostgreSQL and PgBouncer refuse root, so root hands both to `nobody`.
pub(crate) fn unprivileged(program: PathBuf, folder: &Folder) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder.path());
    if geteuid().is_root() {
        let (user, group) = (id_of_nobody("-u"), id_of_nobody("-g"));
        chown(folder.path(), Some(user), Some(group)).expect("cannot hand over the temporary folder");
        command.uid(user).gid(group);
    }
    command
}

fn find_binaries() -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let debian_versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    env::split_paths(&path)
        .chain(debian_versions.map(|version| version.path().join("bin")))
        .find(|folder| folder.join("initdb").is_file() && folder.join("postgres").is_file())
        .unwrap_or_else(|| panic!("cannot find PostgreSQL. {ADVICE}"))
}

fn id_of_nobody(flag: &str) -> u32 {
    let output = Command::new("id").args([flag, "nobody"]).output().expect("cannot run `id`");
    String::from_utf8_lossy(&output.stdout)
        .trim()
        .parse()
        .expect("there is no user `nobody` to run PostgreSQL")
}
