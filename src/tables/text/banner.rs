//! What the first line of a published edge list says of its graph.

use crate::text::quoted;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Banner {
    /// Each row stands for an edge both ways.
    pub is_symmetric: bool,
    /// `src` and `dst` count different things.
    pub is_bipartite: bool,
    /// In Matrix Market, whose ids count from 1.
    pub size: Option<MatrixSize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatrixSize {
    /// Of `src`, and of `dst`.
    pub id_counts: [u32; 2],
    pub entry_count: u64,
}

impl Banner {
    pub(super) fn is_matrix_market(line: &str) -> bool {
        line.trim_start_matches('%').to_ascii_lowercase().starts_with("matrixmarket") && line.starts_with('%')
    }

    /// Such as `% sym unweighted` or `% bip positive`.
    pub(super) fn of_konect(line: &str) -> Option<Self> {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["%", "sym", _] => Some(Self { is_symmetric: true, ..Self::default() }),
            ["%", "bip", _] => Some(Self { is_bipartite: true, ..Self::default() }),
            _ => None,
        }
    }

    pub(super) fn of_matrix_market(banner: &str, size_line: &str) -> Result<Self, String> {
        let banner = banner.trim().to_ascii_lowercase();
        let is_symmetric = match banner.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "matrix", "coordinate", "real" | "double" | "integer" | "unsigned-integer" | "pattern", "general"] => {
                false
            }
            [
                _,
                "matrix",
                "coordinate",
                "real" | "double" | "integer" | "unsigned-integer" | "pattern",
                "symmetric",
            ] => true,
            _ => {
                return Err(format!(
                    "its banner is {}, but edges are a `coordinate` matrix of `real`, `integer` or `pattern` entries, \
                     `general` or `symmetric`; save it as one",
                    quoted(&banner)
                ));
            }
        };
        let read_size = || match size_line.split_whitespace().collect::<Vec<_>>()[..] {
            [rows, columns, entries] => Some(MatrixSize {
                id_counts: [rows.parse().ok()?, columns.parse().ok()?],
                entry_count: entries.parse().ok()?,
            }),
            _ => None,
        };
        let size = read_size().ok_or_else(|| {
            let found = quoted(size_line.trim());
            format!(
                "expected the numbers of rows, columns (each below 2^32) and entries after its banner, found {found}"
            )
        })?;
        Ok(Self { is_symmetric, is_bipartite: size.id_counts[0] != size.id_counts[1], size: Some(size) })
    }
}
