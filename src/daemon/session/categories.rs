//! Finds the values of a column of text, for a client that asks.

use super::ids::find_source;
use crate::channel::{CategoriesRequest, ErrorKind, Refusal, Reply};
use crate::daemon::blocking::blocking;
use crate::daemon::runs::{Binder, LiveRun};
use crate::mix::Categories;

pub fn parse_categories(known: &str) -> Result<Categories, Refusal> {
    serde_json::from_str(known)
        .map_err(|_| ErrorKind::CheckpointKey.because("expected the `categories` of a checkpoint"))
}

/// By the codes that the client's checkpoint has, so that no edit ahead of it shows.
pub async fn find_categories(binder: &Binder, run: &LiveRun, request: CategoriesRequest) -> Result<Reply, Refusal> {
    let CategoriesRequest { source, column, type_name, step, known } = request;
    let known = parse_categories(known.as_deref().unwrap_or("{}"))?;
    let (version, index) = find_source(binder, run, &source, step.saturating_sub(1)).await?;
    let values = blocking(move || version.recipe.categories(&known, index, &column, type_name.as_deref())).await?;
    let values = values.map_err(|problem| ErrorKind::Stream.because(format!("source `{source}`: {problem}")))?;
    Ok(Reply::Categories { values })
}
