//! What serde does not show of a type, and its name does.

/// Types that serialize as what they hold.
const WRAPPERS: [&str; 8] = ["Box", "Arc", "Rc", "Cow", "Option", "RefCell", "Mutex", "RwLock"];

/// The path of the type that does the serializing: `&Arc<HashMap<K, V>>` gives that of `HashMap`.
fn innermost(type_name: &str) -> &str {
    let mut paths = type_name.split('<').map(|level| {
        let level = level.trim_start_matches("'_, ").trim_start_matches('&').trim_start_matches("mut ");
        level.split(['>', ',']).next().unwrap_or(level)
    });
    let is_wrapper = |path: &&str| path.starts_with("core::iter::") || WRAPPERS.contains(&last_segment(path));
    paths.find(|path| !is_wrapper(path)).unwrap_or(type_name)
}

fn last_segment(path: &str) -> &str {
    path.rsplit(':').next().unwrap_or(path)
}

/// Whether the type writes the text that it holds, so that a `***` from it is data.
pub(super) fn is_string(type_name: &str) -> bool {
    matches!(innermost(type_name), "str" | "alloc::string::String" | "serde_json::value::Value")
}

/// Whether the map, or the iterator over one, has no order of its own.
pub(super) fn is_unordered_map(type_name: &str) -> bool {
    let path = innermost(type_name);
    let name = last_segment(path);
    let is_map = ["HashMap", "BTreeMap", "DashMap"].iter().any(|map| name.ends_with(map));
    let is_iterator =
        ["::hash::map::", "::btree::map::", "hashbrown::map::"].iter().any(|of| path.contains(of));
    (is_map || is_iterator) && !name.starts_with("Linked")
}
