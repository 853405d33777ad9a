//! Finds the messages of an Arrow IPC file or stream, and checks that all of them are there.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::read_footer_length;
use arrow_ipc::{self as ipc, Block};
use arrow_schema::{ArrowError, SchemaRef};

use crate::tables::bytes::{PartBytes, PartReader};

/// Enough for a footer of two million batches. A greater length is taken for damage, and is not allocated.
const MAX_METADATA_BYTES: u64 = 48 << 20;
/// Stands before each message's length, except in files from before Arrow 0.15.
const CONTINUATION: [u8; 4] = [0xff; 4];
/// The footer's length, and `ARROW1`.
const TRAILER_BYTES: usize = 10;

pub fn fault(problem: impl Into<String>) -> ArrowError {
    ArrowError::IpcError(problem.into())
}

/// A message whose body has not been read.
pub struct IpcMessage {
    offset: u64,
    metadata: Vec<u8>,
    /// It lies within the file.
    pub body: Range<u64>,
}

impl IpcMessage {
    pub fn header(&self) -> Result<ipc::Message<'_>, ArrowError> {
        ipc::root_as_message(&self.metadata).map_err(|_| self.damaged())
    }

    pub fn damaged(&self) -> ArrowError {
        fault(format!("the message at byte {} is damaged", self.offset))
    }
}

/// The dictionaries and record batches, in the order in which they apply.
pub struct IpcMessages {
    /// Bodies are read through it too, so that small messages share a request.
    pub reader: PartReader,
    size_bytes: u64,
    upcoming: Upcoming,
}

enum Upcoming {
    /// Those that a file's footer lists.
    Blocks(std::vec::IntoIter<Block>),
    /// In a stream, the one at this offset.
    At(u64),
}

impl IpcMessages {
    pub fn of_file(file_bytes: &PartBytes) -> Result<(SchemaRef, Self), ArrowError> {
        let size_bytes = file_bytes.size_bytes();
        let cut = || fault(format!("it is cut short: its {size_bytes} bytes do not end with a footer"));
        let damaged = || fault("its footer is damaged");
        let footer_end = size_bytes.checked_sub(TRAILER_BYTES as u64).ok_or_else(cut)?;
        let trailer = file_bytes.read_at(footer_end, TRAILER_BYTES)?;
        let footer_bytes = trailer[..].try_into().ok().and_then(|end| read_footer_length(end).ok()).ok_or_else(cut)?;
        if footer_bytes as u64 > footer_end.min(MAX_METADATA_BYTES) {
            return Err(fault(format!("its footer states a length of {footer_bytes} bytes, which is too long")));
        }
        let footer = file_bytes.read_at(footer_end - footer_bytes as u64, footer_bytes)?;
        let footer = ipc::root_as_footer(&footer).map_err(|_| damaged())?;
        let batches = footer.recordBatches().ok_or_else(damaged)?;
        let blocks: Vec<Block> = footer.dictionaries().into_iter().flatten().chain(batches).copied().collect();
        let upcoming = Upcoming::Blocks(blocks.into_iter());
        let messages = Self { reader: file_bytes.reader_at(0), size_bytes, upcoming };
        Ok((convert(footer.schema().ok_or_else(damaged)?)?, messages))
    }

    pub fn of_stream(file_bytes: &PartBytes) -> Result<(SchemaRef, Self), ArrowError> {
        let size_bytes = file_bytes.size_bytes();
        let mut messages = Self { reader: file_bytes.reader_at(0), size_bytes, upcoming: Upcoming::At(0) };
        let first = messages.next_message()?.ok_or_else(|| fault("it ends before its schema"))?;
        let schema = first.header()?.header_as_schema().ok_or_else(|| fault("it does not start with a schema"))?;
        Ok((convert(schema)?, messages))
    }

    pub fn next_message(&mut self) -> Result<Option<IpcMessage>, ArrowError> {
        match &mut self.upcoming {
            Upcoming::Blocks(blocks) => blocks.next().map(|block| self.listed(&block)).transpose(),
            &mut Upcoming::At(offset) => self.next_of_stream(offset),
        }
    }

    fn listed(&mut self, block: &Block) -> Result<IpcMessage, ArrowError> {
        let wrong = || fault(format!("its footer lists a message at byte {}, which is not there", block.offset()));
        let message = self.message_at(block.offset() as u64)?.ok_or_else(wrong)?;
        let body_start = message.offset.checked_add_signed(block.metaDataLength().into());
        if body_start == Some(message.body.start) { Ok(message) } else { Err(wrong()) }
    }

    fn next_of_stream(&mut self, offset: u64) -> Result<Option<IpcMessage>, ArrowError> {
        // The format lets a writer leave the marker out, but such a stream cannot be told from one that was cut.
        if offset == self.size_bytes {
            let problem = format!("it is cut short, or its writer was not closed: no end marker follows byte {offset}");
            return Err(fault(problem));
        }
        let Some(message) = self.message_at(offset)? else {
            self.upcoming = Upcoming::Blocks(Vec::new().into_iter());
            return match self.size_bytes - self.reader.stream_position()? {
                0 => Ok(None),
                extra => Err(fault(format!("{extra} bytes follow its end marker, as when files are joined into one"))),
            };
        };
        self.upcoming = Upcoming::At(message.body.end);
        Ok(Some(message))
    }

    /// None for an end marker.
    fn message_at(&mut self, offset: u64) -> Result<Option<IpcMessage>, ArrowError> {
        let size_bytes = self.size_bytes;
        let end_of = |start: u64, len: u64| {
            let cut = || fault(format!("it is cut short at byte {size_bytes}, within the message from byte {offset}"));
            start.checked_add(len).filter(|end| *end <= size_bytes).ok_or_else(cut)
        };
        let (mut word, mut position) = ([0; 4], end_of(offset, 4)?);
        self.reader.seek(SeekFrom::Start(offset))?;
        self.reader.read_exact(&mut word)?;
        // A stream that starts with the marker has it throughout, so zeros in its place are no end marker.
        let has_marker = word == CONTINUATION;
        let mut message = IpcMessage { offset, metadata: Vec::new(), body: 0..0 };
        if has_marker {
            position = end_of(position, 4)?;
            self.reader.read_exact(&mut word)?;
        } else if matches!(self.upcoming, Upcoming::At(_)) {
            return Err(message.damaged());
        }
        let metadata_bytes = match u64::from(u32::from_le_bytes(word)) {
            0 => return Ok(None),
            len if len > MAX_METADATA_BYTES => return Err(message.damaged()),
            len => len,
        };
        let body_start = end_of(position, metadata_bytes)?;
        message.metadata.resize(metadata_bytes as usize, 0);
        self.reader.read_exact(&mut message.metadata)?;
        message.body = body_start..end_of(body_start, message.header()?.bodyLength() as u64)?;
        Ok(Some(message))
    }
}

fn convert(schema: ipc::Schema) -> Result<SchemaRef, ArrowError> {
    if !schema.endianness().equals_to_target_endianness() {
        return Err(fault("its numbers are in the byte order of another kind of machine"));
    }
    Ok(Arc::new(try_fb_to_schema(schema)?))
}
