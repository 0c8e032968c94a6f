//! The output folder. Whatever it says that it has stored is whole on disk.

use super::Finding;
use crate::report::{self, Summary};
use crate::session::Session;
use anyhow::{Context, Result, bail};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const REPORTS: [(&str, &str); 4] =
    [("summary", "json"), ("index", "html"), ("junit", "xml"), ("summary", "md")];

pub struct Store {
    folder: PathBuf,
    /// Keeps a second campaign out of the folder.
    _lock: File,
}

fn write_durably(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

/// Replaces the file at `path` in one step, or not at all.
pub fn write_atomically(path: &Path, text: &str) -> Result<()> {
    Ok(esper::write_file(path, text.as_bytes(), esper::FileMode::Data)?)
}

impl Store {
    /// The reports of an earlier campaign in `folder` are kept, under numbered names.
    pub fn open(folder: &Path) -> Result<Store> {
        let open = || -> Result<Store> {
            fs::create_dir_all(folder.join("findings"))?;
            let lock = File::open(folder)?;
            if lock.try_lock().is_err() {
                bail!("another campaign is writing there");
            }
            tempfile::tempfile_in(folder)?;
            let is_free = |number: &u32| {
                REPORTS
                    .iter()
                    .all(|(stem, end)| !folder.join(format!("{stem}.{number}.{end}")).exists())
            };
            let number = (1..).find(is_free).expect("numbers do not run out");
            for (stem, end) in REPORTS {
                let report = folder.join(format!("{stem}.{end}"));
                if report.exists() {
                    fs::rename(report, folder.join(format!("{stem}.{number}.{end}")))?;
                }
            }
            Ok(Store { folder: folder.to_owned(), _lock: lock })
        };
        open().with_context(|| format!("cannot use the output folder {}", folder.display()))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Gives a finding a folder that no earlier one has, and the command that repeats it.
    pub fn save(&self, finding: &mut Finding, session: &Session) -> Result<()> {
        let numbered = (2..).map(|number| format!("findings/{}-{number}", finding.id));
        let mut names = std::iter::once(format!("findings/{}", finding.id)).chain(numbered);
        finding.folder =
            names.find(|name| !self.folder.join(name).exists()).expect("numbers do not run out");
        let folder = self.folder.join(&finding.folder);
        finding.command = session.repeat_command(
            &folder.join("reduced.esp"),
            std::slice::from_ref(&finding.lane),
            &[],
        );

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
                .prefix(".partial-")
                .permissions(permissions)
                .tempdir_in(&self.folder)?;
            files
                .iter()
                .try_for_each(|(name, text)| write_durably(&partial.path().join(name), text))?;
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
                &self.folder.join(&finding.folder).join("finding.json"),
                &serde_json::to_string_pretty(finding)?,
            )?;
        }
        let texts = [
            serde_json::to_string_pretty(summary)? + "\n",
            report::html(summary, findings)?,
            report::junit(summary, findings)?,
            report::markdown(summary, findings)?,
        ];
        REPORTS.iter().zip(texts).try_for_each(|((stem, end), text)| {
            write_atomically(&self.folder.join(format!("{stem}.{end}")), &text)
        })
    }
}
