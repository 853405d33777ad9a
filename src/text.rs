//! Users' text, made fit for comparing and for messages.

/// The form in which the names of columns and tables are kept and compared.
pub fn plain_name(name: &str) -> String {
    name.trim().to_lowercase()
}

/// The first `max_chars` of the text, and then `mark` if there was more.
pub fn shortened(text: &str, max_chars: usize, mark: &str) -> String {
    text.char_indices().nth(max_chars).map_or_else(|| text.to_owned(), |(cut, _)| [&text[..cut], mark].concat())
}

/// Spells out control characters, line separators and direction overrides as JSON does, so JSON text stays valid.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for char in text.chars() {
        if char == '\n' {
            escaped.push_str("\\n");
        } else if char.is_control() || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped += &format!("\\u{:04x}", u32::from(char));
        } else {
            escaped.push(char);
        }
    }
    escaped
}

/// A value from a user's file, fit for a message: short, and with control characters escaped.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    let mut shown = String::new();
    for character in shortened(text, MAX_CHARS, "…").chars() {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    format!("`{shown}`")
}

/// The first few of some names, for a message.
pub fn listed<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const MAX_NAMES: usize = 16;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(MAX_NAMES).map(|name| quoted(name.as_ref())).collect();
    match names.count() {
        _ if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// What to do about a folder that cannot be written to.
pub fn write_advice(error: &std::io::Error) -> &'static str {
    match error.kind() {
        std::io::ErrorKind::FileTooLarge => "raise the file size limit: `ulimit -f`, or `LimitFSIZE=` under systemd",
        _ => "check its permissions and free space",
    }
}
