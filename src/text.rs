//! Users' text, made fit for comparing and for messages.

/// The form in which the names of columns and tables are kept and compared.
pub fn plain_name(name: &str) -> String {
    name.trim().to_lowercase()
}

/// A value from a user's file, fit for a message: short, and with control characters escaped.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    let mut shown = String::new();
    for character in text.chars().take(MAX_CHARS) {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    format!("`{shown}{}`", if text.chars().nth(MAX_CHARS).is_some() { "…" } else { "" })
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
