//! Text for people: lists, figures and tables, with other people's text made safe to print.

mod files;

use std::borrow::Cow;
use std::fmt::{Display, Write};
use std::path::PathBuf;

use comfy_table::{CellAlignment, Table, presets};

pub use self::files::{decode, first_json_key, from_toml, is_default, read_text};
use crate::units::Rank;

/// `text` with everything that would steer a terminal, or start a new line, spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::new();
    for c in text.chars() {
        if steers(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    Cow::Owned(safe)
}

/// `text` for a CSV file. A spreadsheet would run what begins like a formula, so that gets an apostrophe.
pub fn cell(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { Cow::Owned(format!("'{text}")) } else { text }
}

/// "1 rank", "8 ranks".
pub fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    let ending = if count == N::from(1) { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// As a flag takes it.
pub fn value_name(value: impl clap::ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// With a decimal below 10%.
pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.0995), 100.0 * share)
}

/// With a capital and a full stop.
pub fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// Four significant digits, or all before the point.
pub fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (3.0 - value.log10().floor()).clamp(0.0, 12.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

/// As one word of a POSIX shell.
pub fn quoted(text: &str) -> String {
    let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./+:,".contains(letter));
    if is_plain && !text.is_empty() { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// As the GNU demangler and NVIDIA's spell it.
pub const ANONYMOUS_NAMESPACES: [&str; 2] = ["(anonymous namespace)::", "<unnamed>::"];

/// An imported kernel's name, which has no arguments any more, without the namespaces that have no name.
pub fn short_kernel_name(name: &str) -> String {
    ANONYMOUS_NAMESPACES.iter().fold(printable(name).into_owned(), |name, namespace| name.replace(namespace, ""))
}

/// How many items of a list are spelled out.
const SHOWN: usize = 8;

/// The first few items, and how many more there are.
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    let mut list = shown.join(", ");
    if let more @ 1.. = items.count() {
        let _ = write!(list, " and {more} more");
    }
    list
}

pub fn path_list(paths: &[PathBuf]) -> String {
    some_of(paths.iter().map(|path| path.display()))
}

/// "rank 3" or "ranks 0-3, 7", from ranks in ascending order.
pub fn rank_list(ranks: impl IntoIterator<Item = Rank>) -> String {
    let ranks: Vec<Rank> = ranks.into_iter().collect();
    let mut runs = ranks.chunk_by(|a, b| a.0.checked_add(1) == Some(b.0));
    let shown = some_of(runs.by_ref().take(SHOWN).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => some_of(run),
    }));
    match (ranks.len(), runs.flatten().count()) {
        (1, _) => format!("rank {shown}"),
        (_, 0) => format!("ranks {shown}"),
        (_, more) => format!("ranks {shown} and {more} more"),
    }
}

/// The candidate most like `name`.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    candidates.into_iter().min_by_key(|candidate| strsim::damerau_levenshtein(&name, candidate))
}

/// A table without rules. The first `text_columns` are aligned left, the rest right.
pub fn table(header: &[&str], text_columns: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.to_vec());
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        if index >= text_columns {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}"), "a\\u{1b}[2J\\nb\\u{202e}");
        assert_eq!(printable("nœud-1"), "nœud-1");
    }

    #[test]
    fn a_kernel_keeps_its_name_after_a_namespace_that_has_none() {
        for name in ["at::(anonymous namespace)::y_kernel", "at::<unnamed>::y_kernel"] {
            assert_eq!(short_kernel_name(name), "at::y_kernel");
        }
    }

    #[test]
    fn any_text_is_one_word_of_a_shell() {
        assert_eq!(["a/b.json", "it's $x", ""].map(quoted), ["a/b.json", r"'it'\''s $x'", "''"]);
    }

    #[test]
    fn rank_lists_fold_runs() {
        assert_eq!(rank_list([0, 1, 2, 3, 5, 6, 9].map(Rank)), "ranks 0-3, 5, 6, 9");
        assert_eq!(rank_list([Rank(4)]), "rank 4");
        assert!(rank_list((0..100).filter(|rank| rank % 10 < 4).map(Rank)).ends_with("70-73 and 8 more"));
    }
}
