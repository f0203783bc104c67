//! npm's listing: one object, with each release in `versions` and its date in `time`.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Seek, Write};
use std::num::NonZeroU64;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use url::Url;

use super::json::{Commas, Json, Span};
use super::{Entry, Keep, Listing, ListingError, MAX_ENTRIES, parse_date};
use crate::{Ecosystem, Release, Version};

/// The most text that is held of all versions together.
const MAX_TEXT: usize = 32 << 20;
/// A real listing has about twenty members beside those that change.
const MAX_OTHER_MEMBERS: usize = 1000;
const LATEST: &str = "latest";

pub(super) fn filter(
    listing: &Listing,
    mut json: Json<impl Read + Seek>,
    out: &mut impl Write,
    keep: Keep<'_>,
) -> Result<&'static str, ListingError> {
    let mut outline = Outline::read(&mut json)?;
    // `NAME/TAG` is the manifest of one version, which holds whatever members its publisher likes.
    // With a tag that repeats the name, it would look like the package's listing.
    let name = listing.name.as_str();
    let path = percent_decode_str(listing.url.path()).decode_utf8_lossy();
    if outline.has_dist && path.ends_with(&format!("/{name}/{name}")) {
        return Err(ListingError::OtherPackage);
    }
    match &outline.name {
        Some(own) if own == name => {}
        None if !outline.versions.is_empty() => {}
        _ => return Err(ListingError::OtherPackage),
    }
    outline.judge(&mut json, listing, keep)?;
    outline.write(&mut json, out)?;
    Ok("application/json")
}

/// What must be known of a listing to judge it and to write it again.
///
/// The dates may come after the versions, so nothing can be judged before all is read. There may be
/// hundreds of thousands of each, so versions are known by their hashes, and share one text.
#[derive(Default)]
struct Outline {
    name: Option<String>,
    /// Registries add this member to every manifest.
    has_dist: bool,
    tags: BTreeMap<String, String>,
    versions: Vec<Manifest>,
    text: String,
    /// The members of `time`, each with the hash of its key.
    times: Vec<(u64, Span)>,
    /// In seconds.
    dates: HashMap<u64, i64>,
    removed: HashSet<u64>,
    other_members: Vec<Span>,
    hasher: RandomState,
}

/// One member of `versions`.
struct Manifest {
    span: Span,
    /// Where the version is in [`Outline::text`].
    version: Range<u32>,
    /// Where the file's URL is in the document. All the URLs together would take much memory.
    tarball: Option<NonZeroU64>,
}

impl Outline {
    fn read(json: &mut Json<impl Read + Seek>) -> Result<Self, ListingError> {
        let mut outline = Self::default();
        let mut unseen = vec!["name", "dist-tags", "versions", "time"];
        let special = unseen.clone();
        json.open(b'{')?;
        while let Some(key) = json.next_key()? {
            // A client might believe the other of the two.
            if let Some(known) = special.iter().find(|known| **known == key.text) {
                let place = unseen.iter().position(|other| other == known);
                unseen.remove(place.ok_or(ListingError::Repeated(known))?);
            }
            let is_object = json.peek()? == Some(b'{');
            match key.text.as_str() {
                "versions" if is_object => outline.read_versions(json)?,
                "time" if is_object => outline.read_times(json)?,
                "dist-tags" if is_object => outline.read_tags(json)?,
                "versions" | "time" | "dist-tags" => json.skip()?,
                other => {
                    outline.has_dist |= other == "dist";
                    if other == "name" {
                        outline.name = json.read_if_text()?;
                    } else {
                        json.skip()?;
                    }
                    outline.other_members.push(key.start..json.position());
                }
            }
            if outline.other_members.len() > MAX_OTHER_MEMBERS {
                return Err(ListingError::TooLarge);
            }
        }
        json.end()?;
        Ok(outline)
    }

    fn read_tags(&mut self, json: &mut Json<impl Read + Seek>) -> Result<(), ListingError> {
        let tags: BTreeMap<String, serde_json::Value> = json.read()?;
        for (tag, version) in tags {
            if let serde_json::Value::String(version) = version {
                self.tags.insert(tag, version);
            }
        }
        Ok(())
    }

    fn read_versions(&mut self, json: &mut Json<impl Read + Seek>) -> Result<(), ListingError> {
        json.open(b'{')?;
        while let Some(key) = json.next_key()? {
            let tarball = place_of_text(json, &["dist", "tarball"])?;
            let manifest = Manifest {
                span: key.start..json.position(),
                version: self.hold(&key.text),
                tarball,
            };
            self.versions.push(manifest);
            if self.versions.len() > MAX_ENTRIES || self.text.len() > MAX_TEXT {
                return Err(ListingError::TooLarge);
            }
        }
        Ok(())
    }

    fn read_times(&mut self, json: &mut Json<impl Read + Seek>) -> Result<(), ListingError> {
        json.open(b'{')?;
        while let Some(key) = json.next_key()? {
            let hash = self.hasher.hash_one(&key.text);
            if let Some(date) = json.read_if_text()?.as_deref().and_then(parse_date) {
                let known = self.dates.entry(hash).or_insert(i64::MIN);
                *known = date.as_second().max(*known);
            }
            self.times.push((hash, key.start..json.position()));
            if self.times.len() > MAX_ENTRIES {
                return Err(ListingError::TooLarge);
            }
        }
        Ok(())
    }

    fn hold(&mut self, text: &str) -> Range<u32> {
        let start = self.text.len() as u32;
        self.text.push_str(text);
        start..self.text.len() as u32
    }

    fn held(&self, range: &Range<u32>) -> &str {
        &self.text[range.start as usize..range.end as usize]
    }

    /// Removes the versions that `keep` does not want, and the tags that point to them.
    fn judge(
        &mut self,
        json: &mut Json<impl Read + Seek>,
        listing: &Listing,
        keep: Keep<'_>,
    ) -> Result<(), ListingError> {
        let latest = self.tags.get(LATEST);
        let latest = latest.and_then(|text| Version::parse(Ecosystem::Npm, text).ok());
        let mut next_best: Option<Version> = None;
        for manifest in &self.versions {
            let hash = self.hasher.hash_one(self.held(&manifest.version));
            let file = manifest.file(json, listing)?;
            let entry = self.entry_of(manifest, hash, file, listing);
            let Some(entry) = entry.filter(|entry| keep(entry)) else {
                self.removed.insert(hash);
                continue;
            };
            let version = entry.release.version;
            if version.is_stable() && Some(&version) <= latest.as_ref() {
                next_best = next_best.max(Some(version));
            }
        }

        let is_kept = |version: &str| !self.removed.contains(&self.hasher.hash_one(version));
        self.tags.retain(|_tag, version| is_kept(version));
        if let Some(version) = next_best {
            let tag = self.tags.entry(LATEST.to_owned());
            tag.or_insert_with(|| version.to_string());
        }
        Ok(())
    }

    fn entry_of(
        &self,
        manifest: &Manifest,
        hash: u64,
        file: Option<Url>,
        listing: &Listing,
    ) -> Option<Entry> {
        let version = Version::parse(Ecosystem::Npm, self.held(&manifest.version)).ok()?;
        let name = listing.name.clone();
        let seconds = self.dates.get(&hash);
        Some(Entry {
            release: Release { name, version },
            file,
            published: seconds.and_then(|&seconds| Timestamp::from_second(seconds).ok()),
        })
    }

    fn write(
        &self,
        json: &mut Json<impl Read + Seek>,
        out: &mut impl Write,
    ) -> Result<(), ListingError> {
        out.write_all(b"{")?;
        for span in &self.other_members {
            json.copy(span.clone(), out)?;
            out.write_all(b",")?;
        }
        out.write_all(br#""dist-tags":"#)?;
        serde_json::to_writer(&mut *out, &self.tags)?;

        out.write_all(br#","versions":"#)?;
        let versions = self.versions.iter().map(|manifest| {
            let hash = self.hasher.hash_one(self.held(&manifest.version));
            (hash, manifest.span.clone())
        });
        self.copy_kept(versions, json, out)?;
        // A client that wants dates takes a listing without `time` for the abbreviated one.
        if !self.times.is_empty() {
            out.write_all(br#","time":"#)?;
            self.copy_kept(self.times.iter().cloned(), json, out)?;
        }
        Ok(out.write_all(b"}")?)
    }

    /// Writes an object of the `members` whose keys are not among the removed versions.
    fn copy_kept(
        &self,
        members: impl Iterator<Item = (u64, Span)>,
        json: &mut Json<impl Read + Seek>,
        out: &mut impl Write,
    ) -> Result<(), ListingError> {
        let mut commas = Commas::default();
        out.write_all(b"{")?;
        for (hash, span) in members {
            if !self.removed.contains(&hash) {
                commas.write(out)?;
                json.copy(span, out)?;
            }
        }
        Ok(out.write_all(b"}")?)
    }
}

impl Manifest {
    fn file(
        &self,
        json: &mut Json<impl Read + Seek>,
        listing: &Listing,
    ) -> Result<Option<Url>, ListingError> {
        let Some(position) = self.tarball else {
            return Ok(None);
        };
        json.go_to(position.get())?;
        let text: String = json.read()?;
        if text.is_empty() {
            return Ok(None);
        }
        Ok(listing.url.join(&text).ok())
    }
}

/// Passes over one value, and returns the position of the text that `keys` lead to inside it.
fn place_of_text(
    json: &mut Json<impl Read + Seek>,
    keys: &[&str],
) -> Result<Option<NonZeroU64>, ListingError> {
    let Some((wanted, deeper)) = keys.split_first() else {
        let is_text = json.peek()? == Some(b'"');
        let position = NonZeroU64::new(json.position());
        json.skip()?;
        return Ok(if is_text { position } else { None });
    };
    if json.peek()? != Some(b'{') {
        json.skip()?;
        return Ok(None);
    }
    let mut found = None;
    json.open(b'{')?;
    while let Some(key) = json.next_key()? {
        if key.text == *wanted {
            found = place_of_text(json, deeper)?;
        } else {
            json.skip()?;
        }
    }
    Ok(found)
}
