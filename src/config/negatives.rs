//! `negatives`: a count, or a map that also says where they come from.

use serde::Serialize;

use super::yaml::Node;
use super::{ConfigError, is_default, keywords};

pub const MAX_NEGATIVES: u32 = 10_000;

keywords!(#[derive(Default)] NegativesBy { #[default] Uniform = "uniform", Degree = "degree" });
keywords!(
    /// The end of a seed edge that a negative replaces.
    #[derive(Default)]
    Side { #[default] Dst = "dst", Src = "src", Both = "both" }
);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct NegativeKind {
    #[serde(rename = "negatives.by", skip_serializing_if = "is_default")]
    pub by: NegativesBy,
    #[serde(rename = "negatives.side", skip_serializing_if = "is_default")]
    pub side: Side,
    /// None: in `eval` mode.
    #[serde(rename = "negatives.filter", skip_serializing_if = "is_default")]
    pub filter: Option<bool>,
    /// Whether a disjoint source's negatives share their positive's subgraph of `src`.
    #[serde(rename = "negatives.triplet", skip_serializing_if = "is_default")]
    pub is_triplet: bool,
    /// Of the seed tables, with ids in place of draws. A count of 0 then stands for all that a row has.
    #[serde(rename = "negatives.column", skip_serializing_if = "is_default")]
    pub column: Option<String>,
}

pub(super) fn read(node: &Node) -> Result<(u32, NegativeKind), ConfigError> {
    if !node.value().is_mapping() {
        return Ok((node.integer(0..=MAX_NEGATIVES)?, NegativeKind::default()));
    }
    let fields = node.fields(&["count", "by", "side", "filter", "triplet", "column"])?;
    let kind = NegativeKind {
        by: fields.read("by", |node| node.keyword(NegativesBy::KEYWORDS))?.unwrap_or_default(),
        side: fields.read("side", |node| node.keyword(Side::KEYWORDS))?.unwrap_or_default(),
        filter: fields.read("filter", Node::boolean)?,
        is_triplet: fields.read("triplet", Node::boolean)?.unwrap_or(false),
        column: fields.read("column", Node::text)?,
    };
    if kind.is_triplet && kind.side != Side::Dst {
        return Err(fields.error("`triplet` keeps each `src` and replaces its `dst`; remove it or `side`"));
    }
    if kind.column.is_some() && (fields.get("by").is_some() || kind.filter == Some(true) || kind.side == Side::Both) {
        return Err(fields.error(
            "the ids in a `column` are served as they stand, in place of one end; remove `by`, `filter` and `side: both`",
        ));
    }
    let is_listed = kind.column.is_some();
    let count = fields.read("count", |node| node.integer(u32::from(is_listed)..=MAX_NEGATIVES))?;
    Ok((count.unwrap_or(u32::from(!is_listed)), kind))
}
