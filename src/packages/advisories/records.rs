//! Reads every record under a path.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use flate2::read::DeflateDecoder;
use outgate_packages::osv;
use rawzip::{CompressionMethod, FileReader, ZipArchive, ZipEntry, ZipFileHeaderRecord};

use super::index::Builder;
use super::survey::{self, Kind, cannot_read};
use super::tally::Tally;
use crate::files;

const MAX_RECORD_BYTES: u64 = osv::MAX_BYTES as u64;
/// A zip file's records may add up to this many times its size, and one largest record more.
const MAX_EXPANSION: u64 = 100;

struct Reader<'a> {
    builder: &'a mut Builder,
    tally: Tally,
}

pub(super) fn read_all(path: &Path, builder: &mut Builder) -> Result<Tally> {
    let mut reader = Reader {
        builder,
        tally: Tally::default(),
    };
    survey::walk(path, &mut |file, _, kind| match kind {
        Kind::Record | Kind::Zip => reader.read(file, kind).with_context(|| cannot_read(file)),
        Kind::Folder | Kind::Other => Ok(()),
    })?;
    Ok(reader.tally)
}

impl Reader<'_> {
    fn read(&mut self, path: &Path, kind: Kind) -> Result<()> {
        let file = files::open_without_waiting(path)?;
        let mut start = [0; 2];
        file.read_at(&mut start, 0)?;
        if kind == Kind::Zip || start == *b"PK" {
            return self.read_zip(path, file);
        }
        self.add(path, &files::read_within(&file, MAX_RECORD_BYTES)?)
    }

    fn read_zip(&mut self, path: &Path, file: File) -> Result<()> {
        let size = file.metadata()?.len();
        let limit = size.saturating_mul(MAX_EXPANSION) + MAX_RECORD_BYTES;
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let mut header_buffer = buffer.clone();
        let archive =
            ZipArchive::from_file(file, &mut buffer).context("it is not a whole zip file")?;
        let mut entries = archive.entries(&mut buffer);
        let mut count = 0;
        let mut unpacked = 0;
        while let Some(entry) = entries.next_entry()? {
            count += 1;
            let name = entry.file_path();
            let name = Path::new(OsStr::from_bytes(name.as_ref()));
            // No checksum covers a name, but each is written twice.
            let data = archive.get_entry(entry.wayfinder())?;
            let repeated = data.local_header(&mut header_buffer)?.file_path();
            ensure!(
                repeated.as_ref() == name.as_os_str().as_bytes(),
                "the name of its file {name:?} is damaged"
            );
            if entry.is_dir() || !is_record(name)? {
                continue;
            }
            let failed = || format!("its file {name:?}");
            let bytes = unpack(&entry, &data).with_context(failed)?;
            // Entries can share their bytes, so each counts for the larger of its two sizes.
            unpacked += entry
                .compressed_size_hint()
                .max(bytes.len() as u64)
                .min(limit);
            ensure!(
                unpacked <= limit,
                "it unpacks to more than {MAX_EXPANSION} times its size"
            );
            self.add(&path.join(name), &bytes).with_context(failed)?;
        }
        ensure!(
            count >= archive.entries_hint(),
            "its list of files is incomplete"
        );
        Ok(())
    }

    fn add(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        let record = osv::read(&files::decode(bytes))?;
        self.tally.count(path, &record);
        for (name, advisory) in &record.advisories {
            self.builder.add(name, advisory)?;
        }
        Ok(())
    }
}

/// The rule is the same as in a folder.
fn is_record(name: &Path) -> Result<bool> {
    let mut parts = name.iter().filter(|part| *part != "." && *part != "..");
    if parts.any(survey::is_hidden) {
        return Ok(false);
    }
    let kind = Kind::of_file(name);
    ensure!(kind != Kind::Zip, "it holds another zip file, {name:?}");
    Ok(kind == Kind::Record)
}

fn unpack(entry: &ZipFileHeaderRecord<'_>, data: &ZipEntry<'_, FileReader>) -> Result<Vec<u8>> {
    ensure!(!entry.flags().is_encrypted(), "it is encrypted");
    let unpacked: Box<dyn Read> = match entry.compression_method() {
        CompressionMethod::STORE => Box::new(data.reader()),
        CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(data.reader())),
        _ => bail!("it is compressed with a method other than deflate"),
    };
    let mut bytes = Vec::new();
    let mut limited = data.verifying_reader(unpacked).take(MAX_RECORD_BYTES + 1);
    limited.read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= osv::MAX_BYTES, osv::OsvError::TooLarge);
    Ok(bytes)
}
