//! numpy's `.npy` files, each a table of the one column `feat`.

use std::io;
use std::sync::{Arc, LazyLock};

use arrow_array::{ArrayRef, BooleanArray, FixedSizeListArray, StringArray, make_array};
use arrow_buffer::MutableBuffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field};
use regex::Regex;

use super::bytes::PartBytes;
use super::error::TableError;
use crate::text::quoted;
use crate::work::ITEM_BYTES;

const FORMAT: &str = "a numpy array";
const MAX_HEADER_BYTES: usize = 1 << 16;
const MAX_ROW_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Npy {
    data_offset: u64,
    item_type: DataType,
    item_bytes: usize,
    /// Of one number, or one character of a string.
    unit_bytes: usize,
    is_big_endian: bool,
    is_by_column: bool,
    row_count: u64,
    /// None for an array of one dimension.
    width: Option<usize>,
}

impl Npy {
    pub fn open(file_bytes: &PartBytes) -> Result<Self, TableError> {
        file_bytes.decode(FORMAT, || {
            // The magic and the version take 8 bytes. Then comes the header's length, in 2 bytes or 4.
            let start = file_bytes.read_at(0, 12)?;
            let (header_offset, high) = if start[6] == 1 { (10, [0, 0]) } else { (12, [start[10], start[11]]) };
            let header_bytes =
                (u32::from_le_bytes([start[8], start[9], high[0], high[1]]) as usize).min(MAX_HEADER_BYTES);
            let header = file_bytes.read_at(header_offset, header_bytes)?;
            let header = String::from_utf8_lossy(&header);
            let npy = Self::parse(&header, header_offset + header_bytes as u64).ok_or_else(|| {
                io::Error::other(format!(
                    "its header is {}; save a vector or matrix of numbers, or a vector of strings",
                    quoted(header.trim())
                ))
            })?;
            let expected = u128::from(npy.data_offset) + u128::from(npy.row_count) * npy.row_bytes() as u128;
            match file_bytes.size_bytes() {
                found if u128::from(found) == expected => Ok(npy),
                found => Err(io::Error::other(format!(
                    "it has {found} bytes, but its shape takes {expected}; copy it again"
                ))),
            }
        })
    }

    fn parse(header: &str, data_offset: u64) -> Option<Self> {
        static HEADER: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"'descr': '([<>|])(\w)(\d+)', 'fortran_order': (True|False), 'shape': \((\d+), ?(\d*)\)";
            Regex::new(pattern).expect("the pattern is fixed")
        });
        let (_, [byte_order, code, size, is_by_column, row_count, width]) = HEADER.captures(header)?.extract();
        let size: usize = size.parse().ok().filter(|size| (1..=MAX_ROW_BYTES).contains(size))?;
        let width = if width.is_empty() { None } else { Some(width.parse().ok().filter(|width| *width > 0)?) };
        let item_type = match (code, size) {
            ("b", 1) => DataType::Boolean,
            ("i", 1 | 2 | 4 | 8) => format!("Int{}", 8 * size).parse().ok()?,
            ("u", 1 | 2 | 4 | 8) => format!("UInt{}", 8 * size).parse().ok()?,
            ("f", 2 | 4 | 8) => format!("Float{}", 8 * size).parse().ok()?,
            ("U" | "S", _) if width.is_none() => DataType::Utf8,
            _ => return None,
        };
        let (item_bytes, unit_bytes) = match code {
            "U" => (4 * size, 4),
            "S" => (size, 1),
            _ => (size, size),
        };
        item_bytes.checked_mul(width.unwrap_or(1)).filter(|row_bytes| *row_bytes <= MAX_ROW_BYTES)?;
        Some(Self {
            data_offset,
            item_type,
            item_bytes,
            unit_bytes,
            is_big_endian: byte_order == ">",
            is_by_column: is_by_column == "True",
            row_count: row_count.parse().ok()?,
            width,
        })
    }

    pub fn field(&self) -> Field {
        let list_of = |width| DataType::new_fixed_size_list(self.item_type.clone(), width as i32, true);
        Field::new("feat", self.width.map_or(self.item_type.clone(), list_of), true)
    }

    pub fn group_row_counts(&self) -> impl Iterator<Item = u64> {
        (0..self.row_count)
            .step_by(self.group_rows())
            .map(|first| (self.row_count - first).min(self.group_rows() as u64))
    }

    pub fn read(&self, file_bytes: &PartBytes, group: usize) -> Result<ArrayRef, TableError> {
        let first = (group * self.group_rows()) as u64;
        let len = (self.row_count - first).min(self.group_rows() as u64) as usize;
        file_bytes.decode(FORMAT, || {
            let mut bytes = self.read_rows(file_bytes, first, len)?;
            if self.is_big_endian {
                bytes.chunks_mut(self.unit_bytes).for_each(<[u8]>::reverse);
            }
            let items = self.items(bytes)?;
            let Some(width) = self.width else { return Ok(items) };
            let item = Arc::new(Field::new_list_field(self.item_type.clone(), true));
            let lists = FixedSizeListArray::try_new(item, width as i32, items, None).map_err(io::Error::other)?;
            Ok::<ArrayRef, io::Error>(Arc::new(lists))
        })
    }

    fn row_bytes(&self) -> usize {
        self.item_bytes * self.width.unwrap_or(1)
    }

    fn group_rows(&self) -> usize {
        (ITEM_BYTES / self.row_bytes()).max(1)
    }

    fn read_rows(&self, file_bytes: &PartBytes, first: u64, len: usize) -> io::Result<MutableBuffer> {
        let (item_bytes, row_bytes) = (self.item_bytes, self.row_bytes());
        let mut rows = MutableBuffer::from_len_zeroed(len * row_bytes);
        if !self.is_by_column {
            rows.copy_from_slice(&file_bytes.read_at(self.data_offset + first * row_bytes as u64, len * row_bytes)?);
            return Ok(rows);
        }
        for column in 0..self.width.unwrap_or(1) {
            let offset = self.data_offset + (column as u64 * self.row_count + first) * item_bytes as u64;
            let items = file_bytes.read_at(offset, len * item_bytes)?;
            for (row, item) in rows.chunks_mut(row_bytes).zip(items.chunks(item_bytes)) {
                row[column * item_bytes..][..item_bytes].copy_from_slice(item);
            }
        }
        Ok(rows)
    }

    fn items(&self, bytes: MutableBuffer) -> io::Result<ArrayRef> {
        let text = |item: &[u8]| {
            let padded = match self.unit_bytes {
                1 => String::from_utf8(item.to_vec()).ok(),
                _ => item.as_chunks().0.iter().map(|unit| char::from_u32(u32::from_le_bytes(*unit))).collect(),
            };
            padded
                .map(|padded| padded.trim_end_matches('\0').to_owned())
                .ok_or_else(|| io::Error::other("a string is not Unicode"))
        };
        Ok(match self.item_type {
            DataType::Boolean => Arc::new(BooleanArray::from(Vec::from_iter(bytes.iter().map(|&byte| byte != 0)))),
            DataType::Utf8 => {
                Arc::new(StringArray::from(bytes.chunks(self.item_bytes).map(text).collect::<io::Result<Vec<_>>>()?))
            }
            _ => {
                let data = ArrayData::builder(self.item_type.clone()).len(bytes.len() / self.item_bytes);
                make_array(data.add_buffer(bytes.into()).build().map_err(io::Error::other)?)
            }
        })
    }
}
