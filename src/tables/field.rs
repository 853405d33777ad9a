//! What a table's column holds, settled over all its parts so that where the table is cut changes nothing.

use arrow_array::{ArrayRef, new_null_array};
use arrow_cast::cast;
use arrow_schema::{DataType, Field as ArrowField, TimeUnit};
use serde::{Deserialize, Serialize};

use super::cell::{classify, plain_integer};
use super::kind::{IdKind, Kind, duration_unit_of, kind_of};
use super::survey::Survey;
use crate::frame::Dtype;
use crate::text::{plain_name, quoted};

/// A decimal of no more digits fits in an int64.
const INT64_DIGITS: u8 = 18;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableField {
    /// Trimmed, and in lower case.
    pub name: String,
    pub kind: Kind,
    pub id_kind: IdKind,
    /// If it holds durations: the finest unit that any part has.
    #[serde(with = "by_name")]
    pub duration_unit: Option<TimeUnit>,
    /// Where the first value that is not a number stands and, if it is known, that value in quotes.
    pub first_text: Option<(String, Option<String>)>,
    /// Why it cannot be used for anything, as a whole message.
    pub fault: Option<String>,
    /// Of its cells in text files.
    pub survey: Survey,
    /// Whether it has whole decimals whose type does not say if they fit in 64 bits.
    pub(super) has_long_decimals: bool,
}

impl TableField {
    pub fn empty(name: &str) -> Self {
        Self {
            name: plain_name(name),
            kind: Kind::Empty,
            id_kind: IdKind::Signed,
            duration_unit: None,
            first_text: None,
            fault: None,
            survey: Survey::default(),
            has_long_decimals: false,
        }
    }

    pub(super) fn of_integers(name: &str) -> Self {
        Self { kind: Kind::Scalar(Dtype::Int64), ..Self::empty(name) }
    }

    pub(super) fn from_arrow(field: &ArrowField, first_place: impl Fn() -> String) -> Self {
        let is_bfloat16 = field.metadata().get("graphfeed.dtype").is_some_and(|dtype| dtype == "bfloat16");
        let kind = match kind_of(field.data_type()) {
            Kind::Scalar(Dtype::Uint16) if is_bfloat16 => Kind::Scalar(Dtype::Bfloat16),
            Kind::List(Dtype::Uint16, width) if is_bfloat16 => Kind::List(Dtype::Bfloat16, width),
            kind => kind,
        };
        let id_kind = match kind {
            Kind::Scalar(Dtype::Uint64) => IdKind::Unsigned,
            Kind::Text | Kind::Scalar(Dtype::Bool | Dtype::TimestampNs) => IdKind::Text,
            _ => IdKind::Signed,
        };
        Self {
            first_text: (kind == Kind::Text).then(|| (first_place(), None)),
            kind,
            id_kind,
            duration_unit: duration_unit_of(field.data_type()),
            has_long_decimals: has_long_decimals(field.data_type()),
            ..Self::empty(field.name())
        }
    }

    /// Widens the field to hold the same column of a later part.
    pub(super) fn merge(&mut self, later: Self) {
        self.kind = match (&self.kind, &later.kind, self.duration_unit, later.duration_unit) {
            (Kind::Scalar(_), Kind::Scalar(_), Some(_), None) | (Kind::Scalar(_), Kind::Scalar(_), None, Some(_)) => {
                Kind::Other("durations in one part and values with no unit in another".to_owned())
            }
            (Kind::List(..), Kind::List(..), unit, other_unit) if unit != other_unit => {
                Kind::Other("lists of durations whose units differ between parts".to_owned())
            }
            // In text, what is neither one thing nor the other is text.
            (Kind::List(..), Kind::Text | Kind::Scalar(_), ..) if self.first_text.is_some() => Kind::Text,
            (Kind::Text | Kind::Scalar(_), Kind::List(..), ..) if later.first_text.is_some() => Kind::Text,
            (kind, other_kind, ..) => kind.join(other_kind),
        };
        self.duration_unit = self.duration_unit.max(later.duration_unit);
        self.id_kind = self.id_kind.max(later.id_kind);
        self.first_text = self.first_text.take().or(later.first_text);
        self.fault = self.fault.take().or(later.fault);
        self.survey.merge(later.survey);
        self.has_long_decimals |= later.has_long_decimals;
    }

    /// Widens the field to hold later rows of the same text file, which start at `place`.
    pub(super) fn merge_text(&mut self, later: Self, place: impl Fn() -> String) {
        self.merge(later);
        if matches!(self.kind, Kind::Other(_)) {
            (self.kind, self.id_kind) = (Kind::Text, IdKind::Text);
            self.first_text.get_or_insert_with(|| (place(), None));
        }
    }

    /// Whether it is text whose cells each hold a list.
    pub fn has_text_lists(&self) -> bool {
        matches!(self.kind, Kind::List(..)) && self.first_text.is_some()
    }

    /// A part's values, with durations in the unit of the whole column. One that overflows becomes null.
    pub(super) fn in_unit(&self, values: ArrayRef) -> ArrayRef {
        let (Kind::Scalar(_), Some(unit)) = (&self.kind, self.duration_unit) else { return values };
        let to = DataType::Duration(unit);
        cast(&values, &to).unwrap_or_else(|_| new_null_array(&to, values.len()))
    }

    /// For a field that has seen no other cell.
    pub(super) fn observe_plain_integers(&mut self, count: u64) {
        if count > 0 {
            self.kind = Kind::Scalar(Dtype::Int64);
            self.survey.count_plain_integers(count);
        }
    }

    /// Widens the field to hold a cell of text that is not null.
    #[inline]
    pub(super) fn observe(&mut self, cell: &[u8], place: impl Fn() -> String) {
        if matches!(self.kind, Kind::Text) && self.survey.count_word(cell) {
            return;
        }
        if matches!(self.kind, Kind::Text | Kind::Scalar(Dtype::Int64 | Dtype::Float64))
            && plain_integer(cell).is_some()
        {
            return self.survey.count_plain_integers(1);
        }
        self.observe_any(&String::from_utf8_lossy(cell), &place);
    }

    fn observe_any(&mut self, cell: &str, place: &dyn Fn() -> String) {
        self.survey.note(cell, place);
        if matches!(self.kind, Kind::Text) {
            return;
        }
        let Some((kind, id_kind)) = classify(cell) else { return };
        let is_list = matches!(kind, Kind::List(..));
        if is_list {
            self.survey.note_list(cell, place);
        }
        if kind != self.kind {
            self.kind = match self.kind.join(&kind) {
                Kind::Other(_) => Kind::Text,
                joined => joined,
            };
        }
        self.id_kind = self.id_kind.max(id_kind);
        if is_list || matches!(self.kind, Kind::Text) {
            self.id_kind = IdKind::Text;
            self.first_text.get_or_insert_with(|| (place(), Some(quoted(cell))));
        }
    }
}

fn has_long_decimals(data_type: &DataType) -> bool {
    match data_type {
        DataType::Decimal128(digits, 0) | DataType::Decimal256(digits, 0) => *digits > INT64_DIGITS,
        DataType::Dictionary(_, values) => has_long_decimals(values),
        _ => false,
    }
}

/// Arrow has serde only behind a feature that would lengthen the build.
mod by_name {
    use arrow_schema::TimeUnit::{self, Microsecond, Millisecond, Nanosecond, Second};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(unit: &Option<TimeUnit>, serializer: S) -> Result<S::Ok, S::Error> {
        unit.map(|unit| unit.to_string()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<TimeUnit>, D::Error> {
        let name = Option::<String>::deserialize(deserializer)?;
        Ok([Second, Millisecond, Microsecond, Nanosecond].into_iter().find(|unit| Some(unit.to_string()) == name))
    }
}
