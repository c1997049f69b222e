use std::env;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::port::{Port, start_on_free_port};
use crate::postgres::{Postgres, unprivileged, url_at};
use crate::process::{Folder, Log, Process};

const ADVICE: &str = "Run `tests/run --all`, which installs PgBouncer.";

/// A PgBouncer in transaction mode. Its clients take turns on one connection to the server.
pub struct PgBouncer {
    _process: Process,
    _folder: Folder,
    port: Port,
}

impl PgBouncer {
    /// Starts it in front of a server.
    pub fn start(server: &Postgres) -> Self {
        let folder = Folder::new();
        let (port, process) = start_on_free_port(|port| {
            let config = format!(
                "[databases]\n\
                 postgres = host=127.0.0.1 port={} user=postgres\n\
                 [pgbouncer]\n\
                 listen_addr = 127.0.0.1\n\
                 listen_port = {port}\n\
                 unix_socket_dir =\n\
                 auth_type = any\n\
                 pool_mode = transaction\n\
                 default_pool_size = 1\n\
                 ignore_startup_parameters = extra_float_digits\n",
                server.port()
            );
            folder.write("pgbouncer.ini", &config);
            let mut command = unprivileged(find_binary(), &folder);
            let log = Log::capture(command.arg("pgbouncer.ini"), &folder);
            Process::spawn(&mut command, Signal::KILL, ADVICE).await_ready(&log, "process up")
        });
        Self { _process: process, _folder: folder, port }
    }

    /// [`Postgres::url`], through this PgBouncer.
    pub fn url(&self) -> String {
        url_at(self.port.number)
    }
}

/// Debian puts it where only root's `PATH` looks.
fn find_binary() -> PathBuf {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join("pgbouncer"))
        .find(|file| file.is_file())
        .unwrap_or_else(|| panic!("cannot find PgBouncer. {ADVICE}"))
}
