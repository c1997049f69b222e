//! The names and templates of every attribute in this program, which the linker collects.

mod mistakes;
mod template;

use std::fmt;
use std::sync::LazyLock;

use crate::settings::Settings;

/// One attribute.
#[doc(hidden)]
pub struct Registration {
    pub role: Role,
    /// `None` if there is none, or if it depends on a type.
    pub cache: Option<&'static str>,
    pub key: Option<&'static str>,
    /// `None` for a `Key` expression.
    pub tags: &'static [Option<&'static str>],
    pub function: &'static str,
    pub file: &'static str,
    pub line: u32,
}

#[doc(hidden)]
#[derive(PartialEq)]
pub enum Role {
    /// A cached function, or a `#[cache_entry]`.
    Reader,
    Put,
    Eviction,
}

/// The template of a `cache_key!`, which a `Key` expression or a reader by hand may use as a tag.
#[doc(hidden)]
pub struct PossibleTag(pub &'static str);

inventory::collect!(Registration);
inventory::collect!(PossibleTag);

static MISTAKES: LazyLock<Vec<Mistake>> = LazyLock::new(|| {
    let mut registrations: Vec<_> = inventory::iter::<Registration>().collect();
    registrations.sort_by_key(|registration| (registration.file, registration.line));
    let possible_tags: Vec<_> = inventory::iter::<PossibleTag>().map(|tag| tag.0).collect();
    mistakes::find(&registrations, &possible_tags)
});

/// Compares each `#[cache_evict]` and `#[cache_put]` in this program with the readers of its cache and tags.
///
/// Call it in a test. Making a runtime logs the same mistakes as warnings.
///
/// ```
/// cache_runtime::check().unwrap();
/// ```
///
/// # Errors
/// If a key or a tag has other parts than its readers', or has them in another order, if a put has other tags, or if
/// a name that nothing here reads is nearly one that is read.
pub fn check() -> Result<(), CheckError> {
    if MISTAKES.is_empty() { Ok(()) } else { Err(CheckError(&MISTAKES)) }
}

/// Logs what [`check`] finds, and the settings that no attribute would use.
pub(crate) fn log_mistakes(settings: &Settings) {
    for mistake in &*MISTAKES {
        tracing::warn!("{mistake}");
    }
    let caches = || inventory::iter::<Registration>().filter_map(|registration| registration.cache);
    for name in settings.caches.keys().filter(|name| !caches().any(|cache| cache == *name)) {
        let hint = match caches().find(|cache| mistakes::is_near(name, cache)) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "they apply only if it is used by hand, or named by an associated constant".to_owned(),
        };
        tracing::warn!("there are settings for the cache `{name}`, which no attribute names: {hint}");
    }
}

/// What [`check`] found. It prints one mistake on each line.
#[derive(Clone)]
pub struct CheckError(&'static [Mistake]);

impl CheckError {
    /// In the order of their files and lines.
    pub fn mistakes(&self) -> &[Mistake] {
        self.0
    }
}

impl fmt::Display for CheckError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("some evictions or puts miss their readers:")?;
        self.0.iter().try_for_each(|mistake| write!(f, "\n{mistake}"))
    }
}

/// The same as `Display`, since this is what `unwrap` shows.
impl fmt::Debug for CheckError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for CheckError {}

/// An eviction or a put that misses its readers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mistake {
    /// The source file of the attribute.
    pub file: &'static str,
    /// The line on which it starts.
    pub line: u32,
    /// What is wrong, and which reader shows it.
    pub message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.message)
    }
}
