//! Builds the mirror, and points the command's variables into it.
//!
//! Programs write the paths of their caches into what they build. So the mirror has the same path in
//! each run of a project that has slot 0. A run that overlaps has another, whose links stay in place
//! afterwards, so that those paths keep working too.
//!
//! All runs share the plain layers, but some settings lie in a cache and differ from run to run. Only
//! the run in slot 0 puts its own into the layer. Any other gets a front for that cache: a folder
//! with its own settings and links to the layer's entries, which is merged into the layer afterwards.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, symlinkat, unlinkat};

use super::layers::Layers;
use crate::caches::make_private_folders;
use crate::caches::names::layer_name;
use crate::caches::tree::{self, Cursor, Need, Pace, is_folder};
use crate::error::During;
use crate::lower::mirror::{Mirror, Node, Place};
use crate::plan::Instructions;
use crate::{Error, Stage};

type Entries = BTreeMap<OsString, Node>;

/// Dropping it removes the run's settings and its temporary files.
pub(super) struct BuiltMirror<'a> {
    /// The run's own folder among the machine's temporary files.
    temporary: PathBuf,
    /// Holds what stands for the private folders, such as `/tmp`.
    private: PathBuf,
    mirror: PathBuf,
    /// Holds a plain layer for each cache.
    layers: PathBuf,
    /// Where fronts are made, if this run needs them.
    fronts: Option<PathBuf>,
    /// The layers and fronts, which Landlock must let the command write.
    writable: Vec<PathBuf>,
    /// The files in the mirror itself.
    files: Vec<PathBuf>,
    /// Each layer or front, with what was put into it.
    filled: Vec<(PathBuf, &'a Entries)>,
}

impl<'a> BuiltMirror<'a> {
    /// Without `layers`, nothing outlasts the run.
    pub(super) fn build(
        plan: &'a Mirror,
        layers: Option<&Layers>,
        instructions: &mut Instructions,
    ) -> Result<Self, Error> {
        let folder = &plan.temporary_folder;
        let temporary = tempfile::Builder::new()
            .prefix("outgate-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(folder)
            .during(Stage::Files, format_args!("make a folder in {folder:?}"))?
            .keep();
        let own = layers.map_or(temporary.as_path(), |layers| layers.slot.path());
        let mut built = Self {
            private: temporary.join("own"),
            mirror: own.join(".mirror"),
            layers: own.join(".plain"),
            fronts: None,
            temporary: temporary.clone(),
            writable: Vec::new(),
            files: Vec::new(),
            filled: Vec::new(),
        };
        if let Some(Layers { slot, kept, .. }) = layers
            && let Some(kept) = kept
        {
            built.mirror = kept.store.mirrors().join(slot.number.to_string());
            built.layers = kept.store.plain_layers();
            built.fronts = (slot.number != 0).then(|| slot.fronts());
        }
        built
            .fill(plan)
            .during(Stage::Files, "mirror the home and the caches")?;
        built.point_at_it(plan, instructions);
        Ok(built)
    }

    fn fill(&mut self, plan: &'a Mirror) -> io::Result<()> {
        tree::remove(&self.mirror, &mut Pace::unlimited())?;
        for folder in &plan.private_folders {
            make_private_folders(&under(&self.private, folder))?;
        }
        for (path, node) in &plan.trees {
            let path = Path::new(path);
            let place = under(&self.mirror, path);
            let parent = place.parent().unwrap_or(&place);
            make_private_folders(parent)?;
            note_files(node, &place, &mut self.files);
            let name = place.file_name().unwrap_or_default();
            self.make(node, path, &mut Cursor::open(parent, Need::Change)?, name)?;
        }
        Ok(())
    }

    /// Makes what stands for the machine's `path`, as `name` in the cursor's folder.
    ///
    /// In a layer, another run's command may be putting links in the way just now.
    fn make(
        &mut self,
        node: &'a Node,
        path: &Path,
        cursor: &mut Cursor,
        name: &OsStr,
    ) -> io::Result<()> {
        let target = match node {
            Node::Folder(entries) => {
                if cursor.look(name)?.is_none() {
                    mkdirat(&cursor, name, Mode::RWXU)?;
                }
                cursor.enter(name)?;
                self.make_entries(entries, path, cursor)?;
                return cursor.leave().map(drop);
            }
            Node::File(content) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = openat(&cursor, name, flags, Mode::RUSR | Mode::WUSR)?;
                return File::from(file).write_all(content);
            }
            Node::Machine => path.to_owned(),
            Node::StandIn(folder) => folder.clone(),
            Node::Link(target) => self.locate(target),
            Node::Layer(entries) => self.make_layer(entries, path)?,
        };
        Ok(symlinkat(target, &cursor, name)?)
    }

    fn make_entries(
        &mut self,
        entries: &'a Entries,
        path: &Path,
        cursor: &mut Cursor,
    ) -> io::Result<()> {
        for (name, node) in entries {
            self.make(node, &path.join(name), cursor, name)?;
        }
        Ok(())
    }

    /// Gives the folder that stands for the `cache`.
    fn make_layer(&mut self, entries: &'a Entries, cache: &Path) -> io::Result<PathBuf> {
        let layer = self.layers.join(layer_name(cache));
        make_private_folders(&layer)?;
        // An earlier command may have locked itself out.
        if !Mode::from_raw_mode(layer.metadata()?.permissions().mode()).contains(Mode::RWXU) {
            fs::set_permissions(&layer, PermissionsExt::from_mode(0o700))?;
        }
        self.writable.push(layer.clone());
        if entries.is_empty() {
            return Ok(layer);
        }
        let mut folder = layer.clone();
        if let Some(fronts) = &self.fronts {
            folder = fronts.join(layer_name(cache));
            make_private_folders(&folder)?;
            self.writable.push(folder.clone());
        }
        self.filled.push((folder.clone(), entries));
        let mut cursor = Cursor::open(&folder, Need::Change)?;
        clear_the_way(entries, &mut cursor)?;
        self.make_entries(entries, cache, &mut cursor)?;
        if self.fronts.is_some() {
            let mut behind = Cursor::open(&layer, Need::Read)?;
            link_the_rest(entries, &mut cursor, &mut behind, &layer)?;
        }
        Ok(folder)
    }

    fn point_at_it(&self, plan: &Mirror, instructions: &mut Instructions) {
        for (name, value) in &mut instructions.environment {
            if let Some((_, place)) = plan.variables.iter().find(|(moved, _)| moved == name) {
                *value = self.locate(place).into();
            }
        }
        if let Some(place) = &plan.directory {
            instructions.directory = self.locate(place);
        }
        if let Some(watch) = &mut instructions.watch {
            watch.mirror = Some(self.mirror.clone());
        }
        if let Some(grants) = &mut instructions.files.grants {
            grants.reopened.push(self.mirror.clone());
            grants.writable.push(self.private.clone());
            grants.writable.extend_from_slice(&self.writable);
        }
    }

    fn take_settings_out(&self) {
        for (folder, entries) in &self.filled {
            if let Ok(mut cursor) = Cursor::open(folder, Need::Change) {
                let _ = take_out(entries, &mut cursor);
            }
        }
        for file in &self.files {
            let _ = fs::remove_file(file);
        }
    }

    fn locate(&self, place: &Place) -> PathBuf {
        match place {
            Place::Mirrored(path) => under(&self.mirror, path),
            Place::Private(path) => under(&self.private, path),
        }
    }
}

impl Drop for BuiltMirror<'_> {
    fn drop(&mut self) {
        // The command may have been able to put links into the temporary folder, or in its place.
        if !self.mirror.starts_with(&self.temporary) {
            self.take_settings_out();
        }
        let _ = tree::remove(&self.temporary, &mut Pace::unlimited());
    }
}

fn note_files(node: &Node, place: &Path, files: &mut Vec<PathBuf>) {
    match node {
        Node::File(_) => files.push(place.to_owned()),
        Node::Folder(entries) => {
            for (name, node) in entries {
                note_files(node, &place.join(name), files);
            }
        }
        _ => {}
    }
}

/// An earlier command may have left anything in a layer, such as a link that leads outside.
fn clear_the_way(entries: &Entries, cursor: &mut Cursor) -> io::Result<()> {
    for (name, node) in entries {
        match node {
            Node::Folder(inner) if holds_folder(cursor, name)? => {
                cursor.enter(name)?;
                clear_the_way(inner, cursor)?;
                cursor.leave()?;
            }
            _ => tree::remove_entry(cursor, name, &mut Pace::unlimited())?,
        }
    }
    Ok(())
}

/// Gives the `front` a link to each entry of the `layer` that the run has nothing of its own for.
fn link_the_rest(
    entries: &Entries,
    front: &mut Cursor,
    behind: &mut Cursor,
    layer: &Path,
) -> io::Result<()> {
    for name in behind.names()? {
        match entries.get(&name) {
            None => symlinkat(layer.join(behind.path()).join(&name), front.as_fd(), &name)?,
            Some(Node::Folder(inner)) if holds_folder(behind, &name)? => {
                front.enter(&name)?;
                behind.enter(&name)?;
                link_the_rest(inner, front, behind, layer)?;
                behind.leave()?;
                front.leave()?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Removes what was put into a layer or a front, apart from folders that the command has added to.
fn take_out(entries: &Entries, cursor: &mut Cursor) -> io::Result<()> {
    for (name, node) in entries {
        let mut flags = AtFlags::empty();
        if let Node::Folder(inner) = node
            && holds_folder(cursor, name)?
        {
            cursor.enter(name)?;
            take_out(inner, cursor)?;
            cursor.leave()?;
            flags = AtFlags::REMOVEDIR;
        }
        let _ = unlinkat(&cursor, name, flags);
    }
    Ok(())
}

fn holds_folder(cursor: &Cursor, name: &OsStr) -> io::Result<bool> {
    Ok(cursor.look(name)?.is_some_and(|found| is_folder(&found)))
}

/// Where `absolute` would be if `folder` were the root.
fn under(folder: &Path, absolute: &Path) -> PathBuf {
    folder.join(absolute.strip_prefix("/").unwrap_or(absolute))
}
