//! What a table's column holds, settled over all its parts so that where the table is cut changes nothing.

use arrow_array::{ArrayRef, new_null_array};
use arrow_cast::cast;
use arrow_cast::parse::string_to_timestamp_nanos;
use arrow_schema::{DataType, Field as ArrowField, TimeUnit};

use crate::frame::Dtype;
use crate::text::plain_name;
use crate::text::quoted;

/// Words that are a missing value among numbers, and text among text: `NA` is also Namibia.
const NULL_WORDS: [&str; 7] = ["na", "n/a", "#n/a", "null", "none", "<na>", "nat"];
const TOTAL_WORDS: [&str; 4] = ["total", "totals", "grand total", "sum"];

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// Nothing but nulls.
    Empty,
    Scalar(Dtype),
    /// Lists or Spark ML vectors, and their length if the type states it.
    List(Dtype, Option<usize>),
    Text,
    /// Anything else, as a message would describe it.
    Other(String),
}

/// How a column is read if it holds ids. Of two, the greater holds the ids of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IdKind {
    Signed,
    Unsigned,
    Text,
}

#[derive(Clone, Debug)]
pub struct TableField {
    /// Trimmed, and in lower case.
    pub name: String,
    pub kind: Kind,
    pub id_kind: IdKind,
    /// If it holds durations: the finest unit that any part has.
    pub duration_unit: Option<TimeUnit>,
    /// Where the first value that is not a number stands and, if it is known, that value in quotes.
    pub first_text: Option<(String, Option<String>)>,
    /// Of the cells of text files: how many are integers, and how many are neither that nor a null word.
    integer_count: u64,
    stray_count: u64,
    /// The place and text of the first stray, and of the first number such as `1.2E+11`.
    first_stray: Option<(String, String)>,
    first_rounded: Option<(String, String)>,
}

impl TableField {
    pub fn empty(name: &str) -> Self {
        Self {
            name: plain_name(name),
            kind: Kind::Empty,
            id_kind: IdKind::Signed,
            duration_unit: None,
            first_text: None,
            integer_count: 0,
            stray_count: 0,
            first_stray: None,
            first_rounded: None,
        }
    }

    pub fn from_arrow(field: &ArrowField, first_place: String) -> Self {
        let is_bfloat16 = field.metadata().get("graphfeed.dtype").is_some_and(|dtype| dtype == "bfloat16");
        let kind = match kind_of(field.data_type()) {
            Kind::Scalar(Dtype::Uint16) if is_bfloat16 => Kind::Scalar(Dtype::Bfloat16),
            Kind::List(Dtype::Uint16, width) if is_bfloat16 => Kind::List(Dtype::Bfloat16, width),
            kind => kind,
        };
        let id_kind = match kind {
            Kind::Scalar(Dtype::Uint64) => IdKind::Unsigned,
            Kind::Text => IdKind::Text,
            _ => IdKind::Signed,
        };
        let first_text = (kind == Kind::Text).then_some((first_place, None));
        let duration_unit = duration_unit_of(field.data_type());
        Self { kind, id_kind, duration_unit, first_text, ..Self::empty(field.name()) }
    }

    /// Widens the field to hold the same column of a later part.
    pub fn merge(&mut self, later: Self) {
        self.kind = match (&self.kind, &later.kind, self.duration_unit, later.duration_unit) {
            (Kind::Scalar(_), Kind::Scalar(_), Some(_), None) | (Kind::Scalar(_), Kind::Scalar(_), None, Some(_)) => {
                Kind::Other("durations in one part and values with no unit in another".to_owned())
            }
            (Kind::List(..), Kind::List(..), unit, other_unit) if unit != other_unit => {
                Kind::Other("lists of durations whose units differ between parts".to_owned())
            }
            (kind, other_kind, ..) => kind.join(other_kind),
        };
        self.duration_unit = self.duration_unit.max(later.duration_unit);
        self.id_kind = self.id_kind.max(later.id_kind);
        self.first_text = self.first_text.take().or(later.first_text);
        self.integer_count += later.integer_count;
        self.stray_count += later.stray_count;
        self.first_stray = self.first_stray.take().or(later.first_stray);
        self.first_rounded = self.first_rounded.take().or(later.first_rounded);
    }

    /// A part's values, with durations in the unit of the whole column. One that overflows becomes null.
    pub fn in_unit(&self, values: ArrayRef) -> ArrayRef {
        let (Kind::Scalar(_), Some(unit)) = (&self.kind, self.duration_unit) else { return values };
        let to = DataType::Duration(unit);
        cast(&values, &to).unwrap_or_else(|_| new_null_array(&to, values.len()))
    }

    /// The place of a cell that would be misread as an id, and the rest of a message about it. One such cell would
    /// also turn all the other ids into strings.
    pub fn false_id(&self) -> Option<(&str, String)> {
        if let Some((place, cell)) = &self.first_rounded
            && matches!(self.kind, Kind::Scalar(_))
        {
            return Some((
                place,
                format!("{}, which looks like a rounded id; write ids with all their digits", quoted(cell)),
            ));
        }
        let (place, cell) = self.first_stray.as_ref()?;
        let (integers, strays) = (self.integer_count, self.stray_count);
        let doubt = match () {
            () if strays <= integers && is_any(cell, &TOTAL_WORDS) => "which looks like a row of totals; remove it",
            () if strays <= 2 && integers >= 5 * strays || integers >= 1000 * strays => {
                "but nearly all the others are integers; remove the line if it is a header or a note, or if the ids \
                 are strings, save the table as Parquet"
            }
            () => return None,
        };
        Some((place, format!("{}, {doubt}", quoted(cell))))
    }

    /// Widens the field to hold a cell of a text file that is not null.
    pub fn observe(&mut self, cell: &[u8], place: impl Fn() -> String) {
        let is_plain_integer =
            matches!(cell, [b'1'..=b'9', rest @ ..] if rest.len() < 18 && rest.iter().all(u8::is_ascii_digit));
        if is_plain_integer && matches!(self.kind, Kind::Text | Kind::Scalar(Dtype::Int64 | Dtype::Float64)) {
            self.integer_count += 1;
            return;
        }
        let cell = String::from_utf8_lossy(cell);
        if without_zero_fraction(&cell).parse::<i128>().is_ok() {
            self.integer_count += 1;
        } else if !is_any(&cell, &NULL_WORDS) && !cell.eq_ignore_ascii_case("nan") {
            self.stray_count += 1;
            self.first_stray.get_or_insert_with(|| (place(), cell.to_string()));
        }
        if self.kind == Kind::Text {
            return;
        }
        let Some((kind, id_kind)) = classify(&cell) else { return };
        if kind == Kind::Scalar(Dtype::Float64) && cell.rfind('+').is_some_and(|at| at > 0) {
            self.first_rounded.get_or_insert_with(|| (place(), cell.to_string()));
        }
        self.kind = self.kind.join(&kind);
        self.id_kind = self.id_kind.max(id_kind);
        if matches!(self.kind, Kind::Text | Kind::Other(_)) {
            (self.kind, self.id_kind) = (Kind::Text, IdKind::Text);
            self.first_text = Some((place(), Some(quoted(&cell))));
        }
    }
}

impl Kind {
    fn join(&self, other: &Self) -> Self {
        let joined = match (self, other) {
            (Self::Empty, kind) | (kind, Self::Empty) | (kind @ Self::Other(_), _) | (_, kind @ Self::Other(_)) => {
                Some(kind.clone())
            }
            (Self::Text, Self::Text | Self::Scalar(_)) | (Self::Scalar(_), Self::Text) => Some(Self::Text),
            (Self::Scalar(left), Self::Scalar(right)) => join_dtypes(*left, *right).map(Self::Scalar),
            (Self::List(left, width), Self::List(right, other_width)) => {
                join_dtypes(*left, *right).map(|dtype| Self::List(dtype, width.or(*other_width)))
            }
            _ => None,
        };
        joined.unwrap_or_else(|| {
            Self::Other(format!("{} in one part and {} in another", self.describe(), other.describe()))
        })
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Empty => "only nulls".to_owned(),
            Self::Scalar(dtype) => format!("{dtype} values"),
            Self::List(dtype, _) => format!("lists of {dtype}"),
            Self::Text => "text".to_owned(),
            Self::Other(description) => description.clone(),
        }
    }
}

fn join_dtypes(left: Dtype, right: Dtype) -> Option<Dtype> {
    let either = |dtypes: &[Dtype]| dtypes.contains(&left) || dtypes.contains(&right);
    match () {
        () if left == right => Some(left),
        () if either(&[Dtype::Bool, Dtype::Bfloat16, Dtype::TimestampNs]) => None,
        () if either(&[Dtype::Float16, Dtype::Float32, Dtype::Float64]) => Some(Dtype::Float64),
        () if either(&[Dtype::Uint64]) => Some(Dtype::Uint64),
        () => Some(Dtype::Int64),
    }
}

/// What a cell of a text file is, or None for a null word.
fn classify(cell: &str) -> Option<(Kind, IdKind)> {
    let scalar = |dtype, id_kind| Some((Kind::Scalar(dtype), id_kind));
    if let Ok(integer) = cell.parse::<i128>() {
        // As an id, `007` is not `7`.
        let is_padded = cell.starts_with('+') || cell != "0" && cell.trim_start_matches('-').starts_with('0');
        let id_kind = |plain| if is_padded { IdKind::Text } else { plain };
        return match (i64::try_from(integer), u64::try_from(integer)) {
            (Ok(_), _) => scalar(Dtype::Int64, id_kind(IdKind::Signed)),
            (_, Ok(_)) => scalar(Dtype::Uint64, id_kind(IdKind::Unsigned)),
            _ => scalar(Dtype::Float64, IdKind::Text),
        };
    }
    if let Ok(float) = cell.parse::<f64>() {
        let is_id = float.is_nan() || without_zero_fraction(cell).parse::<i64>().is_ok();
        return scalar(Dtype::Float64, if is_id { IdKind::Signed } else { IdKind::Text });
    }
    match () {
        () if is_any(cell, &NULL_WORDS) => None,
        () if is_any(cell, &["true", "false"]) => scalar(Dtype::Bool, IdKind::Text),
        () if string_to_timestamp_nanos(cell).is_ok() => scalar(Dtype::TimestampNs, IdKind::Text),
        () => Some((Kind::Text, IdKind::Text)),
    }
}

fn is_any(cell: &str, words: &[&str]) -> bool {
    words.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// pandas writes whole numbers as `7.0` when their column has a missing value, and spreadsheets as `7.00`.
pub fn without_zero_fraction(number: &str) -> &str {
    number.trim_end_matches('0').strip_suffix('.').unwrap_or(number)
}

fn duration_unit_of(data_type: &DataType) -> Option<TimeUnit> {
    use DataType::*;
    match data_type {
        Duration(unit) => Some(*unit),
        Dictionary(_, values) => duration_unit_of(values),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            duration_unit_of(item.data_type())
        }
        _ => None,
    }
}

fn kind_of(data_type: &DataType) -> Kind {
    use DataType::*;
    let list_of = |item: &ArrowField, width| match kind_of(item.data_type()) {
        Kind::Scalar(dtype) => Kind::List(dtype, width),
        // pyarrow types a column of empty lists this way.
        Kind::Empty => Kind::Empty,
        other => Kind::Other(format!("lists of {}", other.describe())),
    };
    Kind::Scalar(match data_type {
        Boolean => Dtype::Bool,
        Int8 => Dtype::Int8,
        Int16 => Dtype::Int16,
        Int32 => Dtype::Int32,
        Int64 | Duration(_) => Dtype::Int64,
        UInt8 => Dtype::Uint8,
        UInt16 => Dtype::Uint16,
        UInt32 => Dtype::Uint32,
        UInt64 => Dtype::Uint64,
        Float16 => Dtype::Float16,
        Float32 => Dtype::Float32,
        Decimal32(_, 0) | Decimal64(_, 0) | Decimal128(_, 0) | Decimal256(_, 0) => Dtype::Int64,
        Float64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Dtype::Float64,
        Timestamp(..) | Date32 | Date64 => Dtype::TimestampNs,
        Null => return Kind::Empty,
        // Hive and Impala write strings as plain bytes.
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => return Kind::Text,
        Dictionary(_, values) => return kind_of(values),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => return list_of(item, None),
        FixedSizeList(item, width) => return list_of(item, usize::try_from(*width).ok()),
        Struct(fields) if fields.iter().map(|field| field.name()).eq(["type", "size", "indices", "values"]) => {
            return Kind::List(Dtype::Float64, None);
        }
        other => return Kind::Other(format!("values of the type {}", quoted(&other.to_string()))),
    })
}
