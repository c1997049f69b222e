use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fmt, fs, path};

use parking_lot::Mutex;
use redis::{
    Client, Cmd, ConnectionAddr, FromRedisValue, InfoDict, IntoConnectionInfo, RedisConnectionInfo,
    RedisResult, ToRedisArgs,
};
use rustix::process::Signal;

use crate::port::{Port, start_on_free_port};
use crate::process::{Folder, Log, Process};
use crate::wait::{PATIENCE, until};

const CONFIG: &str = "redis.conf";
const SOCKET: &str = "redis.sock";
const SNAPSHOT: &str = "dump.rdb";

/// One Redis or Valkey server.
///
/// Its own commands go over a Unix socket, each on a new connection.
pub struct Redis {
    process: Mutex<Process>,
    launcher: Launcher,
    port: Port,
}

/// What a server is started for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Plain,
    Tls,
    Sentinel,
}

impl Redis {
    /// Starts an empty server.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a server with more arguments, such as `["--maxmemory", "2mb"]`.
    ///
    /// After `--requirepass`, the commands of this type log in. The URLs never hold a password.
    pub fn start_with(args: &[&str]) -> Self {
        Self::launch(Mode::Plain, Folder::new(), "", args)
    }

    pub(crate) fn launch(mode: Mode, folder: Folder, config: &str, args: &[&str]) -> Self {
        let launcher = Launcher { mode, folder, args: args.iter().map(|&arg| arg.into()).collect() };
        let (port, process) = start_on_free_port(|port| {
            launcher.configure(port, config);
            launcher.run()
        });
        Self { process: Mutex::new(process), launcher, port }
    }

    /// The TCP port, which stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// `redis://127.0.0.1:PORT/`, or `rediss://…` for a TLS server. Append a number to pick a database.
    pub fn url(&self) -> String {
        let scheme = if self.launcher.mode == Mode::Tls { "rediss" } else { "redis" };
        format!("{scheme}://{}/", self.address())
    }

    /// `redis+unix:///PATH`.
    pub fn unix_url(&self) -> String {
        format!("redis+unix://{}", self.launcher.folder.file(SOCKET).display())
    }

    /// Kills the server with `SIGKILL`. Its data is lost.
    pub fn kill(&self) {
        self.process.lock().stop();
        let _ = fs::remove_file(self.launcher.folder.file(SNAPSHOT));
    }

    /// Saves the data for [`Self::restart_with_data`], then kills the server.
    pub fn stop(&self) {
        self.thaw();
        self.run("SAVE");
        self.process.lock().stop();
    }

    /// Starts the server again, empty. Kills it first if it is running.
    pub fn restart(&self) {
        self.kill();
        self.relaunch();
    }

    /// Starts the server again with its data. It must be running, or have ended by [`Self::stop`].
    pub fn restart_with_data(&self) {
        if !self.process.lock().has_exited() {
            self.stop();
        }
        assert!(self.launcher.folder.file(SNAPSHOT).exists(), "`kill` loses the data: call `stop` instead");
        self.relaunch();
    }

    fn relaunch(&self) {
        let process = self.launcher.run().unwrap_or_else(|log| panic!("{self:?} did not restart:\n{log}"));
        *self.process.lock() = process;
    }

    /// Suspends the server with `SIGSTOP`. Connections stay open and new ones succeed, but nothing answers.
    pub fn freeze(&self) {
        self.process.lock().pause();
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) {
        self.process.lock().resume();
    }

    /// Whether the server is neither dead nor frozen.
    pub fn is_up(&self) -> bool {
        self.process.lock().is_responsive()
    }

    /// Runs a command, such as `"FLUSHALL"` or `("SET", key, 1)`, and ignores its reply.
    #[track_caller]
    pub fn run(&self, command: impl ToRedisArgs) {
        self.query::<()>(command);
    }

    /// Runs a command and returns its reply: `redis.query::<i64>(("PTTL", key))`.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: impl ToRedisArgs) -> T {
        self.try_query(command).expect("a command failed")
    }

    /// Like [`Self::query`], for a command that may fail.
    pub fn try_query<T: FromRedisValue>(&self, command: impl ToRedisArgs) -> RedisResult<T> {
        let mut settings = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(password) = self.launcher.password() {
            settings = settings.set_password(password);
        }
        let socket = ConnectionAddr::Unix(self.launcher.folder.file(SOCKET));
        let mut connection =
            Client::open(socket.into_connection_info()?.set_redis_settings(settings))?.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Cmd::new().arg(command).query(&mut connection)
    }

    /// One field of `INFO`, if the server reports it.
    pub fn info<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        self.query::<InfoDict>("INFO").get(field)
    }

    /// The number of connected clients, not counting the one that asks.
    pub fn client_count(&self) -> usize {
        self.info::<usize>("connected_clients").expect("INFO counts clients") - 1
    }

    /// How often each command has run, by lower-case name without a subcommand.
    ///
    /// Commands inside scripts count. `INFO`, `CONFIG` and `AUTH`, which counting itself needs, do not.
    pub fn command_counts(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        let report: String = self.query(("INFO", "commandstats"));
        // A line reads `cmdstat_script|load:calls=2,usec=…`.
        for (name, rest) in
            report.lines().filter_map(|line| line.strip_prefix("cmdstat_")?.split_once(":calls="))
        {
            let name = name.split('|').next().unwrap();
            if !["info", "config", "auth"].contains(&name) {
                *counts.entry(name.into()).or_default() +=
                    rest.split(',').next().unwrap().parse::<u64>().unwrap();
            }
        }
        counts
    }

    /// One of [`Self::command_counts`], named in any case.
    pub fn command_count(&self, command: &str) -> u64 {
        self.command_counts().remove(&command.to_lowercase()).unwrap_or(0)
    }

    /// Sets the command counts to zero.
    pub fn reset_command_counts(&self) {
        self.run(("CONFIG", "RESETSTAT"));
    }

    /// Makes this server a replica of another, leaving its clients connected.
    pub fn follow(&self, primary: &Self) {
        self.run(("REPLICAOF", "127.0.0.1", primary.port()));
    }

    /// Waits until this replica has everything that its primary has now.
    pub async fn catch_up_with(&self, primary: &Self) {
        let written = primary.info::<u64>("master_repl_offset");
        until("a replica to catch up", || {
            self.is_following(primary) && self.info("slave_repl_offset") >= written
        })
        .await;
    }

    pub(crate) fn is_following(&self, primary: &Self) -> bool {
        let info: InfoDict = self.query(("INFO", "replication"));
        info.get("master_port") == Some(primary.port())
            && info.get::<String>("master_link_status").is_some_and(|status| status == "up")
    }
}

impl PartialEq for Redis {
    fn eq(&self, other: &Self) -> bool {
        self.port() == other.port()
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis({})", self.address())
    }
}

/// What it takes to start the same server again.
struct Launcher {
    mode: Mode,
    folder: Folder,
    args: Vec<String>,
}

impl Launcher {
    fn configure(&self, port: u16, config: &str) {
        let listen = if self.mode == Mode::Tls { "port 0\ntls-port" } else { "port" };
        self.folder.write(
            CONFIG,
            &format!(
                "bind 127.0.0.1\n{listen} {port}\nunixsocket {SOCKET}\nsave \"\"\nrepl-diskless-sync-delay 0\n{config}"
            ),
        );
    }

    fn run(&self) -> Result<Process, String> {
        let mut command = Command::new(server_binary());
        command.arg(self.folder.file(CONFIG)).args(&self.args);
        let ready_text = if self.mode == Mode::Sentinel {
            command.arg("--sentinel");
            "+monitor"
        } else {
            "Ready to accept connections"
        };
        let log = Log::capture(&mut command, &self.folder);
        let advice =
            "Run tests/run, which installs it, or set REDIS_SERVER to a Redis or Valkey server binary.";
        Process::spawn(&mut command, Signal::KILL, advice).await_ready(&log, ready_text)
    }

    fn password(&self) -> Option<&String> {
        self.args.iter().skip_while(|arg| *arg != "--requirepass").nth(1)
    }
}

fn server_binary() -> path::PathBuf {
    let name = env::var("REDIS_SERVER").ok().filter(|name| !name.is_empty()).unwrap_or("redis-server".into());
    // The server runs in a folder of its own, where a relative path would lead nowhere.
    if name.contains('/') { path::absolute(name).expect("no working directory") } else { name.into() }
}
