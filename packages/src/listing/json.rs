//! Walks through a JSON document one member at a time, and knows where each one lies.
//!
//! serde_json reads the values. This reads only the punctuation between them, because serde_json
//! gives no positions in a stream.

use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::ops::Range;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Deserializer;

use super::ListingError;

const BUFFER: usize = 64 << 10;
/// The longest value that is held in memory. One that is only skipped or copied has no limit.
const MAX_VALUE: u64 = 1 << 20;
const MAX_DEPTH: usize = 128;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Where something lies in the document.
pub(super) type Span = Range<u64>;

pub(super) struct Json<R> {
    source: BufReader<R>,
    position: u64,
    /// Whether the last thing read was a `{` or a `[`.
    is_at_first: bool,
}

/// The name of an object's member.
pub(super) struct Key {
    pub(super) text: String,
    /// Where the member starts.
    pub(super) start: u64,
}

/// Writes the commas between the items of an object or an array.
#[derive(Default)]
pub(super) struct Commas {
    has_items: bool,
}

impl<R: Read + Seek> Json<R> {
    pub(super) fn new(source: R) -> io::Result<Self> {
        let mut json = Self {
            source: BufReader::with_capacity(BUFFER, source),
            position: 0,
            is_at_first: false,
        };
        if json.source.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
            json.advance(BYTE_ORDER_MARK.len());
        }
        Ok(json)
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// The rest of the document, for one that turns out to be no JSON.
    pub(super) fn into_rest(self) -> impl Read {
        self.source
    }

    /// Skips white space, and shows the byte after it.
    pub(super) fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.source.fill_buf()?.first().copied() {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.advance(1),
                next => return Ok(next),
            }
        }
    }

    /// Enters the object or the array that `bracket` opens.
    pub(super) fn open(&mut self, bracket: u8) -> Result<(), ListingError> {
        self.expect(bracket)?;
        self.is_at_first = true;
        Ok(())
    }

    /// Goes to the value of an object's next member, or leaves the object.
    pub(super) fn next_key(&mut self) -> Result<Option<Key>, ListingError> {
        if !self.next_before(b'}')? {
            return Ok(None);
        }
        let start = self.position;
        let text = self.read()?;
        self.expect(b':')?;
        self.peek()?;
        Ok(Some(Key { text, start }))
    }

    /// Goes to an array's next item, or leaves the array and returns false.
    pub(super) fn next_item(&mut self) -> Result<bool, ListingError> {
        self.next_before(b']')
    }

    fn next_before(&mut self, closing: u8) -> Result<bool, ListingError> {
        let is_first = std::mem::take(&mut self.is_at_first);
        if self.peek()? == Some(closing) {
            self.advance(1);
            return Ok(false);
        }
        if !is_first {
            self.expect(b',')?;
            self.peek()?;
        }
        Ok(true)
    }

    /// Reads a string, an object or an array into memory.
    pub(super) fn read<T: DeserializeOwned>(&mut self) -> Result<T, ListingError> {
        self.parse(MAX_VALUE)
    }

    /// Reads a value if it is a string, and skips it otherwise.
    pub(super) fn read_if_text(&mut self) -> Result<Option<String>, ListingError> {
        if self.peek()? == Some(b'"') {
            return self.read().map(Some);
        }
        self.skip()?;
        Ok(None)
    }

    /// Passes over one value of any size.
    pub(super) fn skip(&mut self) -> Result<(), ListingError> {
        self.skip_at(0)
    }

    fn skip_at(&mut self, depth: usize) -> Result<(), ListingError> {
        let first = self.peek()?;
        if let Some(b'-' | b'0'..=b'9') = first {
            return Ok(self.skip_number()?);
        }
        if let Some(IgnoredAny) = self.parse_in_buffer()? {
            return Ok(());
        }
        match first {
            // serde_json would take a byte of memory for each level, without limit.
            Some(b'{' | b'[') if depth == MAX_DEPTH => Err(ListingError::TooLarge),
            Some(b'{') => {
                self.open(b'{')?;
                while self.next_key()?.is_some() {
                    self.skip_at(depth + 1)?;
                }
                Ok(())
            }
            Some(b'[') => {
                self.open(b'[')?;
                while self.next_item()? {
                    self.skip_at(depth + 1)?;
                }
                Ok(())
            }
            _ => self.parse(u64::MAX).map(|IgnoredAny| ()),
        }
    }

    /// serde_json would take the byte after a number too.
    fn skip_number(&mut self) -> io::Result<()> {
        while let Some(b'-' | b'+' | b'.' | b'e' | b'E' | b'0'..=b'9') =
            self.source.fill_buf()?.first()
        {
            self.advance(1);
        }
        Ok(())
    }

    /// Most values lie whole in the buffer, where they are read several times as fast.
    fn parse_in_buffer<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let mut values = Deserializer::from_slice(self.source.fill_buf()?).into_iter();
        let Some(Ok(value)) = values.next() else {
            return Ok(None);
        };
        let length = values.byte_offset();
        self.advance(length);
        Ok(Some(value))
    }

    fn parse<T: DeserializeOwned>(&mut self, limit: u64) -> Result<T, ListingError> {
        if let Some(value) = self.parse_in_buffer()? {
            return Ok(value);
        }
        let mut limited = (&mut self.source).take(limit);
        let outcome = T::deserialize(&mut Deserializer::from_reader(&mut limited));
        if limited.limit() == 0 {
            return Err(ListingError::TooLarge);
        }
        self.position += limit - limited.limit();
        Ok(outcome?)
    }

    /// Fails unless the document has ended.
    pub(super) fn end(&mut self) -> Result<(), ListingError> {
        match self.peek()? {
            Some(_) => Err(ListingError::NotJson),
            None => Ok(()),
        }
    }

    /// Copies a part of the document. Reading goes on from the end of that part.
    pub(super) fn copy(&mut self, span: Span, out: &mut impl Write) -> io::Result<()> {
        self.go_to(span.start)?;
        io::copy(&mut (&mut self.source).take(span.end - span.start), out)?;
        self.position = span.end;
        Ok(())
    }

    /// Goes to a value that was passed earlier.
    pub(super) fn go_to(&mut self, position: u64) -> io::Result<()> {
        let distance = position as i64 - self.position as i64;
        self.source.seek_relative(distance)?;
        self.position = position;
        Ok(())
    }

    fn expect(&mut self, byte: u8) -> Result<(), ListingError> {
        if self.peek()? != Some(byte) {
            return Err(ListingError::NotJson);
        }
        self.advance(1);
        Ok(())
    }

    fn advance(&mut self, count: usize) {
        self.source.consume(count);
        self.position += count as u64;
    }
}

impl Commas {
    /// Call this before each item.
    pub(super) fn write(&mut self, out: &mut impl Write) -> io::Result<()> {
        if std::mem::replace(&mut self.has_items, true) {
            out.write_all(b",")?;
        }
        Ok(())
    }
}
