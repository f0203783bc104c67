//! Builds the mirror, and points the command's variables into it.
//!
//! Programs write the paths of their caches into what they build. So the mirror lies in the slot,
//! where it has the same path in each run of a project.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use super::layers;
use super::saved::{open_up, remove};
use crate::error::During;
use crate::lower::mirror::{Mirror, Node, Place};
use crate::plan::Instructions;
use crate::{Error, Stage};

/// These two folders of a slot are part of the stored format. Layers that are plain folders are
/// kept apart from overlays' layers, which mark removed files in a way of their own.
const MIRROR: &str = ".mirror";
const PLAIN_LAYERS: &str = ".plain";

/// Dropping it removes all but the command's writes to its caches.
pub(super) struct BuiltMirror {
    temporary: PathBuf,
    private: PathBuf,
    mirror: PathBuf,
    layers: PathBuf,
    made_layers: Vec<PathBuf>,
    /// What was put into the layers, in that order.
    made_in_layers: Vec<PathBuf>,
}

impl BuiltMirror {
    /// Without a `slot`, nothing outlasts the run.
    pub(super) fn build(
        plan: &Mirror,
        slot: Option<&Path>,
        instructions: &mut Instructions,
    ) -> Result<Self, Error> {
        let folder = &plan.temporary_folder;
        let temporary = tempfile::Builder::new()
            .prefix("outgate-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(folder)
            .during(Stage::Files, format_args!("make a folder in {folder:?}"))?
            .keep();
        let lasting = slot.unwrap_or(&temporary);
        let mut built = Self {
            private: temporary.join("own"),
            mirror: lasting.join(MIRROR),
            layers: lasting.join(PLAIN_LAYERS),
            temporary: temporary.clone(),
            made_layers: Vec::new(),
            made_in_layers: Vec::new(),
        };
        built
            .fill(plan)
            .during(Stage::Files, "mirror the home and the caches")?;
        built.point_at_it(plan, instructions);
        Ok(built)
    }

    fn fill(&mut self, plan: &Mirror) -> io::Result<()> {
        remove(&self.mirror)?;
        for folder in &plan.private_folders {
            make_folders(&under(&self.private, folder))?;
        }
        for (path, node) in &plan.trees {
            let place = under(&self.mirror, Path::new(path));
            make_folders(place.parent().unwrap_or(&place))?;
            self.make(node, Path::new(path), &place)?;
        }
        Ok(())
    }

    /// Makes at `place` what stands for the machine's `path`.
    fn make(&mut self, node: &Node, path: &Path, place: &Path) -> io::Result<()> {
        // An earlier command may have left anything in a layer, such as a link that leads outside.
        if place.starts_with(&self.layers) {
            let can_stay = matches!(node, Node::Folder(_))
                && place.symlink_metadata().is_ok_and(|found| found.is_dir());
            if !can_stay {
                remove(place)?;
            }
            self.made_in_layers.push(place.to_owned());
        }
        match node {
            Node::Folder(entries) => self.make_entries(entries, path, place),
            Node::File(content) => {
                let mut options = fs::File::options();
                options.write(true).create_new(true).mode(0o600);
                options.open(place)?.write_all(content)
            }
            Node::Machine => symlink(path, place),
            Node::Link(target) => symlink(self.locate(target), place),
            Node::Layer(entries) => {
                let layer = layers::make_layer(&self.layers, path)?;
                symlink(&layer, place)?;
                self.made_layers.push(layer.clone());
                self.make_entries(entries, path, &layer)
            }
        }
    }

    fn make_entries(
        &mut self,
        entries: &BTreeMap<OsString, Node>,
        path: &Path,
        folder: &Path,
    ) -> io::Result<()> {
        make_folders(folder)?;
        if folder.starts_with(&self.layers) {
            open_up(folder)?;
        }
        for (name, node) in entries {
            self.make(node, &path.join(name), &folder.join(name))?;
        }
        Ok(())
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
        if let Some(grants) = &mut instructions.files.grants {
            grants.reopened.push(self.mirror.clone());
            grants.writable.push(self.private.clone());
            grants.writable.extend_from_slice(&self.made_layers);
        }
    }

    fn locate(&self, place: &Place) -> PathBuf {
        match place {
            Place::Mirrored(path) => under(&self.mirror, path),
            Place::Private(path) => under(&self.private, path),
        }
    }
}

impl Drop for BuiltMirror {
    fn drop(&mut self) {
        for place in self.made_in_layers.iter().rev() {
            // The command may have put a link in place of a folder on the way.
            if place
                .parent()
                .is_some_and(|folder| crate::resolve(folder).path == folder)
            {
                let _ = fs::remove_file(place).or_else(|_| fs::remove_dir(place));
            }
        }
        // Only an empty folder can be removed this way.
        for layer in self.made_layers.iter().chain([&self.layers]) {
            let _ = fs::remove_dir(layer);
        }
        let _ = remove(&self.mirror);
        let _ = remove(&self.temporary);
    }
}

fn under(folder: &Path, absolute: &Path) -> PathBuf {
    folder.join(absolute.strip_prefix("/").unwrap_or(absolute))
}

fn make_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
