//! The Arrow types that Parquet's columns are decoded as.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use parquet::basic::Type;
use parquet::schema::types::SchemaDescriptor;

/// Spark's and Hive's timestamps. Read as nanoseconds, one such as 9999-12-31 would wrap around with no error.
pub fn with_int96_in_microseconds(schema: &Schema, stored: &SchemaDescriptor) -> Schema {
    let mut leaf_types = stored.columns().iter().map(|leaf| leaf.physical_type());
    let fields: Vec<_> = schema.fields().iter().map(|field| in_microseconds(field, &mut leaf_types)).collect();
    Schema::new_with_metadata(fields, schema.metadata().clone())
}

/// Arrow's fields have their leaves in the order of Parquet's columns.
fn in_microseconds(field: &FieldRef, leaf_types: &mut dyn Iterator<Item = Type>) -> FieldRef {
    use DataType::*;
    let mut child = |child: &FieldRef| in_microseconds(child, leaf_types);
    let data_type = match field.data_type() {
        List(item) => List(child(item)),
        LargeList(item) => LargeList(child(item)),
        ListView(item) => ListView(child(item)),
        LargeListView(item) => LargeListView(child(item)),
        FixedSizeList(item, width) => FixedSizeList(child(item), *width),
        Map(entries, is_sorted) => Map(child(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        leaf => match (leaf_types.next(), values_of(leaf)) {
            (Some(Type::INT96), Timestamp(..)) => Timestamp(TimeUnit::Microsecond, None),
            _ => return field.clone(),
        },
    };
    with_type(field, data_type)
}

/// A view takes 16 bytes however long its string is, so a dictionary's long strings are not copied for each row until
/// the batch has been cut to size.
pub fn with_views(fields: &Fields) -> Fields {
    use DataType::*;
    let as_view = |field: &FieldRef| match values_of(field.data_type()) {
        Utf8 | LargeUtf8 | Utf8View => with_type(field, Utf8View),
        Binary | LargeBinary | BinaryView => with_type(field, BinaryView),
        _ => field.clone(),
    };
    fields.iter().map(as_view).collect()
}

fn values_of(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

fn with_type(field: &Field, data_type: DataType) -> FieldRef {
    Arc::new(field.clone().with_data_type(data_type))
}
