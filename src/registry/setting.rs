//! One entry, with what a manager's description needs in order to tell its role.

use super::format::{Entry, Format};
use super::role::{Audience, Role, Roots, Traffic};
use super::secret_names::is_secret_setting;
use super::user_settings::Source;
use crate::context::Context;

/// The values with which a setting is switched on or off. None is a secret, a proxy or a path.
const SWITCHES: &[&str] = &["", "true", "false", "null", "yes", "no", "none", "direct"];

pub(crate) struct Setting<'a> {
    pub(super) entry: &'a Entry,
    pub(super) source: &'a Source,
    /// The same manager's sources that the project cannot have written, the overriding ones first.
    pub(super) related: &'a [&'a Source],
    pub(super) context: &'a Context,
}

/// A value that stands for a variable's.
pub(crate) struct Reference<'a> {
    pub(crate) variable: &'a str,
    /// The value when the variable is not set, as in `${NAME:-default}`.
    pub(crate) default: &'a str,
}

impl<'a> Setting<'a> {
    pub(super) fn format(&self) -> Format {
        self.source.document.format
    }

    pub(super) fn keys(&self) -> Vec<&'a str> {
        self.entry.keys.iter().map(String::as_str).collect()
    }

    /// The last key, as it is written. An item of a list has the list's.
    pub(super) fn key(&self) -> &'a str {
        key_of(self.entry)
    }

    /// The last key in its [`plain_name`] form, without a variable's `prefix`. So a variable
    /// compares with a key in a file.
    pub(super) fn name_after(&self, prefix: &str) -> String {
        plain_name(strip_prefix(self.key(), prefix).unwrap_or(self.key()))
    }

    /// The value, with variables filled in.
    pub(super) fn value(&self) -> String {
        self.source.expanded(&self.entry.value, self.context)
    }

    /// The value of the key `name` in the same table.
    pub(super) fn sibling(&self, name: &str) -> Option<String> {
        let (_, table) = self.entry.keys.split_last()?;
        self.in_same_source(|entry| {
            let last = entry.keys.split_last();
            last.is_some_and(|(key, keys)| keys == table && plain_name(key) == plain_name(name))
        })
    }

    /// The first value in the same file that `is_wanted`.
    pub(super) fn in_same_source(&self, is_wanted: impl Fn(&Entry) -> bool) -> Option<String> {
        let mut entries = self.source.document.entries.iter();
        let entry = entries.find(|entry| is_wanted(entry))?;
        Some(self.source.expanded(&entry.value, self.context))
    }

    /// Every setting of the manager that this one's meaning may depend on.
    pub(super) fn all(&self) -> impl Iterator<Item = Setting<'a>> + use<'a> {
        let related = self.related;
        let context = self.context;
        // What the project may have written can only speak of itself.
        let untrusted = (!self.source.is_trusted).then_some(self.source);
        let sources = related.iter().copied().chain(untrusted);
        sources.flat_map(move |source| {
            source
                .document
                .overriding_first()
                .into_iter()
                .map(move |entry| Setting {
                    entry,
                    source,
                    related,
                    context,
                })
        })
    }

    /// The value of the first of [`Setting::all`] that `is_wanted`.
    pub(super) fn find(&self, is_wanted: impl Fn(&Setting<'a>) -> bool) -> Option<String> {
        Some(self.all().find(is_wanted)?.value())
    }

    /// The role of a setting whose value is a proxy's URL.
    pub(super) fn as_proxy(&self, traffic: Traffic) -> Role {
        if self.is_switch() {
            return Role::Plain;
        }
        Role::Proxy(traffic, self.value())
    }

    /// The role of a setting whose value is the path of root certificates.
    pub(super) fn as_roots(&self) -> Role {
        if self.is_switch() {
            return Role::Plain;
        }
        Role::Roots(Roots::Path(self.value()))
    }

    pub(super) fn is_switch(&self) -> bool {
        is_switch(self.entry)
    }

    pub(super) fn is_named_like_a_secret(&self) -> bool {
        !self.is_switch() && is_secret_setting(self.entry)
    }

    /// The role of a setting that the manager's description does not know.
    pub(super) fn role_by_name(&self) -> Role {
        if self.is_named_like_a_secret() {
            return Role::login(Audience::Unknown);
        }
        Role::Plain
    }
}

/// A name in lower case and without `-` or `_`, since managers accept several spellings of each.
pub(super) fn plain_name(name: &str) -> String {
    name.replace(['-', '_'], "").to_ascii_lowercase()
}

pub(super) fn is_switch(entry: &Entry) -> bool {
    let value = entry.value.trim();
    SWITCHES.iter().any(|word| value.eq_ignore_ascii_case(word))
}

pub(super) fn key_of(entry: &Entry) -> &str {
    let is_a_number = |key: &str| key.parse::<usize>().is_ok();
    let mut keys = entry.keys.iter().rev();
    keys.find(|key| !is_a_number(key))
        .map_or("", String::as_str)
}

/// Like `str::strip_prefix`, in any case.
pub(super) fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

impl<'a> Reference<'a> {
    /// Reads `${NAME}`, npm's `${NAME?}`, Yarn's `${NAME:-default}`, Maven's `${env.NAME}`, and the
    /// `$NAME` of bun and conda.
    pub(crate) fn parse(value: &'a str, context: &Context) -> Option<Self> {
        let rest = value.strip_prefix('$')?;
        let Some(inside) = rest.strip_prefix('{') else {
            // A password may start with a dollar sign too.
            context.variable(rest)?;
            return Some(Self {
                variable: rest,
                default: "",
            });
        };
        let inside = inside.strip_suffix('}')?.trim_end_matches('?');
        let inside = inside.strip_prefix("env.").unwrap_or(inside);
        let (variable, default) = inside.split_once('-').unwrap_or((inside, ""));
        let variable = variable.trim_end_matches(':');
        let is_a_name = variable
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
        is_a_name.then_some(Self { variable, default })
    }
}

/// `text` with each `${NAME}` filled in. One that is not set stays as it is written.
pub(super) fn expand(text: &str, context: &Context) -> String {
    let mut expanded = String::new();
    for part in text.split_inclusive('}') {
        let (before, written) = part.split_at(part.rfind("${").unwrap_or(part.len()));
        expanded.push_str(before);
        expanded.push_str(value_of(written, context).unwrap_or(written));
    }
    expanded
}

fn value_of<'a>(written: &'a str, context: &'a Context) -> Option<&'a str> {
    let reference = Reference::parse(written, context)?;
    let default = Some(reference.default).filter(|default| !default.is_empty());
    context.text_variable(reference.variable).or(default)
}
