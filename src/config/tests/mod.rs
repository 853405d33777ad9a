mod daemon;
mod stream;
mod yaml;

use super::*;
use crate::storage::Location;

fn at(text: &str) -> Location {
    Location::parse(text).unwrap()
}

/// Each case is a file's text and the message that follows its name.
fn assert_errors<T: std::fmt::Debug>(parse: impl Fn(&str) -> Result<T, ConfigError>, cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter_map(|(text, expected)| {
        let outcome = parse(text).map_err(|error| error.to_string());
        let is_right = outcome.as_ref().is_err_and(|error| error.starts_with(&format!("/s/a.yaml: {expected}")));
        (!is_right).then(|| format!("{text:.200}\n  gave {outcome:?}\n  not {expected}\n"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}
