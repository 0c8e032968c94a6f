//! The choices that a lane makes beyond its unit: the `; with:` line of a case.

use crate::variants::Variant;
use esper::ir::{Features, unknown_name};
use esper::opt::Pass;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// Whatever is `None` is left to the lane.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Settings {
    /// In place of the `-O2` pipeline.
    pub passes: Option<Vec<String>>,
    pub features: Option<Features>,
    /// The functions that a mixed lane gives to its second back end.
    pub split: Option<Vec<String>>,
    /// The seed of the problem that a linking lane solves.
    pub link: Option<u32>,
    /// What a lane of variants runs in the place of the unit.
    pub variant: Option<Variant>,
}

impl Settings {
    pub fn is_default(&self) -> bool {
        *self == Settings::default()
    }

    /// The named passes, or else those of `-O2`.
    pub fn pipeline(&self) -> Vec<&'static Pass> {
        match &self.passes {
            Some(names) => names.iter().filter_map(|name| esper::opt::find(name).ok()).collect(),
            None => esper::opt::pipeline(),
        }
    }
}

impl FromStr for Settings {
    type Err = String;

    fn from_str(text: &str) -> Result<Settings, String> {
        let mut settings = Settings::default();
        // A list may have blanks after its commas.
        let text = text.split(',').map(str::trim).collect::<Vec<_>>().join(",");
        for setting in text.split_whitespace() {
            let (key, list) = setting.split_once('=').unwrap_or((setting, ""));
            let items = list.split(',').filter(|item| !item.is_empty());
            match key {
                "passes" => {
                    let names = items.map(|name| esper::opt::find(name).map(|_| name.to_owned()));
                    settings.passes = Some(names.collect::<Result<_, _>>()?);
                }
                "features" => settings.features = Some(list.parse()?),
                "variant" => settings.variant = Some(list.parse()?),
                "split" => {
                    settings.split =
                        Some(items.map(|name| name.trim_start_matches('$').into()).collect())
                }
                "link" => {
                    settings.link = Some(list.parse().map_err(|_| format!("'{list}' is no seed"))?)
                }
                _ => {
                    return Err(unknown_name(
                        "setting",
                        key,
                        ["passes", "features", "split", "link", "variant"],
                    ));
                }
            }
        }
        Ok(settings)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let symbols =
            |names: &Vec<String>| names.iter().map(|name| format!("${name}")).collect::<Vec<_>>();
        let settings = [
            self.passes.as_ref().map(|passes| format!("passes={}", passes.join(","))),
            self.features.map(|features| format!("features={features}")),
            self.variant.map(|variant| format!("variant={variant}")),
            self.split.as_ref().map(|names| format!("split={}", symbols(names).join(","))),
            self.link.map(|seed| format!("link={seed}")),
        ];
        f.write_str(&settings.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}

impl From<Settings> for String {
    fn from(settings: Settings) -> String {
        settings.to_string()
    }
}

impl TryFrom<String> for Settings {
    type Error = String;

    fn try_from(text: String) -> Result<Settings, String> {
        text.parse()
    }
}
