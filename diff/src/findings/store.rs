//! The output folder. Whatever it says that it has stored is whole on disk.

use super::{Checkpoint, Finding, checkpoint};
use crate::imported::IMPORTER;
use crate::report::{self, Summary};
use anyhow::{Context, Result, bail};
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const REPORTS: [&str; 5] =
    ["summary.json", "index.html", "junit.xml", "summary.md", "annotations.txt"];

/// In the folder of a finding whose unit was imported.
pub const MODULE_FILE: &str = "original.wasm";

/// The folder for units whose failure did not repeat.
pub const UNCONFIRMED: &str = "unconfirmed";
const MOST_UNCONFIRMED: usize = 100;

/// How the name starts of a file or folder that is still being written. The next campaign removes
/// these, so no file of the user's may start alike.
const PARTIAL: &str = ".esper-diff-partial";

pub struct Store {
    folder: PathBuf,
    /// Keeps a second campaign out of the folder.
    _lock: File,
}

fn write_durably(path: &Path, contents: impl AsRef<[u8]>) -> std::io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(contents.as_ref())?;
    file.sync_all()
}

/// Replaces the file at `path` in one step, or not at all.
pub fn write_atomically(path: &Path, text: &str) -> Result<()> {
    Ok(esper::write_file(path, text.as_bytes(), esper::FileMode::Data)?)
}

/// A unit that was imported wrongly stays wrong, so only its module can show a fix.
fn repeater(finding: &Finding) -> &'static str {
    if finding.entry.blame == IMPORTER { MODULE_FILE } else { "reduced.esp" }
}

impl Store {
    /// The reports of an earlier campaign in `folder` are kept, under numbered names.
    pub fn open(folder: &Path) -> Result<Store> {
        let store = Store::reopen(folder)?;
        let names = || REPORTS.into_iter().chain([checkpoint::FILE]);
        let numbered =
            |name: &str, number: u32| folder.join(name.replace('.', &format!(".{number}.")));
        let is_free = |&number: &u32| names().all(|name| !numbered(name, number).exists());
        let number = (1..).find(is_free).expect("numbers do not run out");
        for name in names().filter(|name| folder.join(name).exists()) {
            fs::rename(folder.join(name), numbered(name, number))
                .with_context(|| format!("cannot rename {name} in {}", folder.display()))?;
        }
        Ok(store)
    }

    /// For the campaign that is in `folder` already.
    pub fn reopen(folder: &Path) -> Result<Store> {
        let open = || -> Result<Store> {
            fs::create_dir_all(folder.join("findings"))?;
            let lock = File::open(folder)?;
            // Some file systems of clusters have no locks.
            if let Err(TryLockError::WouldBlock) = lock.try_lock() {
                bail!("another campaign is writing there");
            }
            tempfile::tempfile_in(folder)?;
            // What a campaign was writing when it was killed.
            for entry in fs::read_dir(folder)?.flatten() {
                if entry.file_name().to_string_lossy().starts_with(PARTIAL) {
                    fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path()))?;
                }
            }
            Ok(Store { folder: folder.to_owned(), _lock: lock })
        };
        open().with_context(|| format!("cannot use the output folder {}", folder.display()))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Gives a finding a folder that no earlier one has. Returns where the file that repeats it will be.
    pub fn place(&self, finding: &mut Finding) -> PathBuf {
        let first = format!("findings/{}", finding.entry.id);
        let numbered = (2..).map(|number| format!("{first}-{number}"));
        let mut names = std::iter::once(first.clone()).chain(numbered);
        finding.entry.folder =
            names.find(|name| !self.folder.join(name).exists()).expect("numbers do not run out");
        self.folder.join(&finding.entry.folder).join(repeater(finding))
    }

    /// Copies a finding from the output folder `from`.
    pub fn adopt(&self, finding: &mut Finding, from: &Path) -> Result<()> {
        let original = from.join(&finding.entry.folder).join("original.esp");
        finding.original = fs::read_to_string(&original)
            .with_context(|| format!("cannot read {}", original.display()))?;
        finding.module = fs::read(original.with_file_name(MODULE_FILE)).ok();
        let reduced = self.place(finding);
        let mut words = shlex::split(&finding.command).unwrap_or_default();
        if let Some(file) = words.iter_mut().find(|word| word.ends_with(repeater(finding))) {
            *file = reduced.to_string_lossy().into_owned();
        }
        finding.command = shlex::try_join(words.iter().map(String::as_str))?;
        self.save(finding)
    }

    /// Moves a finding out of the way of the one that is to take its place.
    pub(super) fn set_aside(&self, finding: &Finding) -> Result<()> {
        let (from, aside) =
            (self.folder.join(&finding.entry.folder), self.folder.join("unreduced"));
        let to = aside.join(&finding.entry.id);
        let _ = fs::remove_dir_all(&to);
        fs::create_dir_all(&aside)
            .and_then(|()| fs::rename(&from, to))
            .with_context(|| format!("cannot move {}", from.display()))
    }

    pub(super) fn write_checkpoint(&self, checkpoint: &Checkpoint) -> Result<()> {
        let (partial, path) = (self.folder.join(PARTIAL), self.folder.join(checkpoint::FILE));
        write_durably(&partial, serde_json::to_string(checkpoint)?)
            .and_then(|()| fs::rename(&partial, &path))
            .inspect_err(|_| drop(fs::remove_file(&partial)))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub(super) fn keep_unconfirmed(&self, case: &str) -> Result<()> {
        let folder = self.folder.join(UNCONFIRMED);
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let mut places = (1..=MOST_UNCONFIRMED).map(|number| folder.join(format!("{number}.esp")));
        places.find(|path| !path.exists()).map_or(Ok(()), |path| write_atomically(&path, case))
    }

    pub fn save(&self, finding: &Finding) -> Result<()> {
        let folder = self.folder.join(&finding.entry.folder);
        let (json, markdown) =
            (serde_json::to_string_pretty(finding)?, report::bug_report(finding)?);
        let mut files = vec![
            ("original.esp", &finding.original),
            ("reduced.esp", &finding.reduced),
            ("finding.json", &json),
            ("diff.txt", &finding.diff),
            ("report.md", &markdown),
        ];
        files.extend(
            finding
                .anatomy
                .listing
                .iter()
                .map(|listing| (listing.file_name.as_str(), &listing.text)),
        );
        let save = || -> std::io::Result<()> {
            let permissions = fs::Permissions::from_mode(0o777);
            let partial = tempfile::Builder::new()
                .prefix(PARTIAL)
                .permissions(permissions)
                .tempdir_in(&self.folder)?;
            files
                .iter()
                .try_for_each(|(name, text)| write_durably(&partial.path().join(name), text))?;
            if let Some(module) = &finding.module {
                write_durably(&partial.path().join(MODULE_FILE), module)?;
            }
            fs::rename(partial.path(), &folder)?;
            File::open(self.folder.join("findings"))?.sync_all()
        };
        save().with_context(|| {
            format!(
                "cannot store a finding in {}; its unit was:\n{}",
                folder.display(),
                finding.reduced
            )
        })
    }

    pub fn write_reports(&self, summary: &Summary, findings: &[Finding]) -> Result<()> {
        for finding in findings {
            // Its count has grown since it was saved.
            write_atomically(
                &self.folder.join(&finding.entry.folder).join("finding.json"),
                &serde_json::to_string_pretty(finding)?,
            )?;
        }
        let texts = [
            serde_json::to_string_pretty(summary)? + "\n",
            report::html(summary, findings)?,
            report::junit(summary, findings)?,
            report::markdown(summary, findings)?,
            report::annotations(summary, findings),
        ];
        let mut reports = REPORTS.iter().zip(texts);
        reports.try_for_each(|(name, text)| write_atomically(&self.folder.join(name), &text))
    }
}
