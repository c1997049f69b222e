//! Reports go to standard output, and progress to standard error.

use std::fmt;
use std::io::{self, Write};
use std::pin::pin;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar};
use serde::Serialize;

use crate::time::{StoreTime, millis};

pub(super) trait Report: Serialize {
    /// The form for people: cells that are lined up in columns.
    fn rows(&self) -> Vec<Vec<String>>;
}

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(super) use row;

pub(super) fn print(report: &impl Report, json: bool) -> io::Result<()> {
    let text = if json { serde_json::to_string_pretty(report)? + "\n" } else { table(&report.rows()) };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// A row's last cell widens no column, so a row of one cell is a plain line.
fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let cells = rows.iter().filter(|row| column + 1 < row.len());
        cells.map(|row| row[column].chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String =
            row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// Escapes what a terminal would act on. Anyone who can write to Redis chooses its keys.
pub(super) fn printable(text: &str) -> String {
    let escape = |c: char| if matches!(c, '\'' | '"') { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escape).collect()
}

/// Awaits the work, and describes it once a second.
pub(super) async fn with_progress<T>(describe: impl Fn() -> String, work: impl Future<Output = T>) -> T {
    let (started, spinner, mut work) = (Instant::now(), ProgressBar::new_spinner(), pin!(work));
    loop {
        if let Ok(output) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
            spinner.finish_and_clear();
            return output;
        }
        let line = format!("{} ({}s)", describe(), started.elapsed().as_secs());
        if spinner.is_hidden() { eprintln!("{line}") } else { spinner.set_message(line) }
    }
}

/// A number in JSON, and `1m 30s` for people.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Millis(pub u64);

impl Millis {
    pub(super) fn between(earlier: StoreTime, later: StoreTime) -> Self {
        Self(millis(earlier.until(later)))
    }
}

impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounded = if self.0 < 60_000 { self.0 } else { self.0 / 1000 * 1000 };
        humantime::format_duration(Duration::from_millis(rounded)).fmt(f)
    }
}

/// A number in JSON, and `1.50 KiB` for people.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HumanBytes(self.0).fmt(f)
    }
}
