//! Limits on the HTTP requests sent to an allowed host.

use std::fmt;

use percent_encoding::percent_decode_str;

use crate::{AmbiguousPath, PathGlob, RequestPath};

/// The methods that only read, as long as they have no body.
const READS: &[&str] = &["GET", "HEAD", "OPTIONS"];
/// The POSTs with which git reads: how the path of each ends, and its content type. Listing
/// references and fetching both use the first.
const GIT_READS: &[(&str, &[u8])] = &[
    ("/git-upload-pack", b"application/x-git-upload-pack-request"),
    (
        "/git-upload-archive",
        b"application/x-git-upload-archive-request",
    ),
];
/// The content types of git-lfs's requests. No other charset is let in, because the origin would
/// read the body differently from whoever judged it.
const LFS_TYPES: &[&[u8]] = &[
    b"application/vnd.git-lfs+json",
    b"application/vnd.git-lfs+json; charset=utf-8",
    b"application/vnd.git-lfs+json;charset=utf-8",
];

/// What a rule says about requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Requests {
    /// Nothing.
    #[default]
    Unstated,
    /// Tunnels stay untouched, for pinned or client certificates.
    Uninspected,
    /// Each request is seen and must fit.
    Limited {
        /// The methods allowed, in upper case; `None` for any.
        methods: Option<Box<[String]>>,
        /// The paths allowed; `None` for any.
        paths: Option<Box<[PathGlob]>>,
    },
}

/// The parts of an HTTP request that a policy judges.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The method, as sent.
    pub method: &'a str,
    /// The path, as sent.
    pub path: &'a str,
    /// The query, as sent.
    pub query: Option<&'a str>,
    /// The `Content-Type` header, if there is exactly one.
    pub content_type: Option<&'a [u8]>,
    /// Whether a body may follow.
    pub has_body: bool,
    /// Whether the caller has read the whole body of an [`LfsCall`], and found that it only reads.
    pub body_only_reads: bool,
    /// Whether the client asks to switch protocols.
    pub upgrade: bool,
    /// Whether a header asks the origin to use another method or path.
    pub overridden: bool,
}

/// A POST of git-lfs that is a download if its body says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LfsCall {
    /// It asks where to download objects from, or where to upload them to.
    Batch,
    /// It lists the locks, divided into the user's own and the others.
    ListLocks,
}

/// Why a request is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RequestFault {
    /// It is not a download, and the policy is download-only.
    NotDownload,
    /// The rule does not list its method.
    Method,
    /// The rule does not list its path.
    Path,
    /// Origins could read its path in different ways.
    AmbiguousPath,
    /// It would switch to a protocol that cannot be judged.
    Upgrade,
    /// A header would change its method or path at the origin.
    Override,
}

impl<'a> Request<'a> {
    /// A request with no query, body or special header.
    pub fn new(method: &'a str, path: &'a str) -> Self {
        Self {
            method,
            path,
            ..Self::default()
        }
    }

    /// Which call of git-lfs this is, if it is one that may only read.
    pub fn lfs_call(&self) -> Option<LfsCall> {
        if self.method != "POST" || self.query.is_some() {
            return None;
        }
        let call = if self.path.ends_with("/objects/batch") {
            LfsCall::Batch
        } else if self.path.ends_with("/locks/verify") {
            LfsCall::ListLocks
        } else {
            return None;
        };
        let content_type = self.content_type?;
        let is_lfs_type = |known: &&[u8]| known.eq_ignore_ascii_case(content_type);
        if !LFS_TYPES.iter().any(is_lfs_type) || self.parsed_path().is_err() {
            return None;
        }
        Some(call)
    }

    /// Passes a request that only reads. `is_listed_post` is asked only about a POST, and says
    /// whether a rule marks its path as one where a POST only reads.
    pub(crate) fn check_download(
        &self,
        is_listed_post: impl FnOnce() -> bool,
    ) -> Result<(), RequestFault> {
        if self.overridden {
            return Err(RequestFault::Override);
        }
        if self.upgrade {
            return Err(RequestFault::Upgrade);
        }
        let only_reads = if READS.contains(&self.method) {
            !self.has_body && !self.starts_git_push()
        } else if self.method == "POST" && self.query.is_none() {
            self.is_git_read() || self.is_lfs_read() || is_listed_post()
        } else {
            false
        };
        if !only_reads {
            return Err(RequestFault::NotDownload);
        }
        Ok(())
    }

    pub(crate) fn parsed_path(&self) -> Result<RequestPath, AmbiguousPath> {
        RequestPath::parse(self.path)
    }

    fn is_git_read(&self) -> bool {
        let fits = |&(ending, content_type): &(&str, &[u8])| {
            self.content_type == Some(content_type) && self.path.ends_with(ending)
        };
        GIT_READS.iter().any(fits) && self.parsed_path().is_ok()
    }

    fn is_lfs_read(&self) -> bool {
        self.body_only_reads && self.lfs_call().is_some()
    }

    /// A push starts with this GET. Refusing it there gives git an error that it can show.
    fn starts_git_push(&self) -> bool {
        let Some(query) = self.query else {
            return false;
        };
        let is_push = |pair| percent_decode_str(pair).eq(*b"service=git-receive-pack");
        query.split('&').any(is_push)
    }
}

impl Requests {
    pub(crate) fn is_limited(&self) -> bool {
        matches!(self, Self::Limited { .. })
    }

    pub(crate) fn paths(&self) -> &[PathGlob] {
        match self {
            Self::Limited { paths, .. } => paths.as_deref().unwrap_or_default(),
            Self::Unstated | Self::Uninspected => &[],
        }
    }

    /// Passes a request that fits the limits, if there are any. `is_listed_path` says whether its
    /// path is among [`Self::paths`].
    pub(crate) fn check(
        &self,
        request: &Request<'_>,
        is_listed_path: impl FnOnce() -> Result<bool, AmbiguousPath>,
    ) -> Result<(), RequestFault> {
        let Self::Limited { methods, paths } = self else {
            return Ok(());
        };
        if request.overridden && (methods.is_some() || paths.is_some()) {
            return Err(RequestFault::Override);
        }
        if let Some(methods) = methods {
            check_method(request, methods)?;
        }
        if paths.is_none() {
            return Ok(());
        }
        match is_listed_path() {
            Ok(true) => Ok(()),
            Ok(false) => Err(RequestFault::Path),
            Err(AmbiguousPath) => Err(RequestFault::AmbiguousPath),
        }
    }
}

fn check_method(request: &Request<'_>, methods: &[String]) -> Result<(), RequestFault> {
    if !methods.iter().any(|method| method == request.method) {
        return Err(RequestFault::Method);
    }
    if request.upgrade {
        return Err(RequestFault::Upgrade);
    }
    // A rule that lists only reads must not let data out in a GET's body.
    let is_read = |method: &String| READS.contains(&method.as_str());
    if request.has_body && methods.iter().all(is_read) {
        return Err(RequestFault::NotDownload);
    }
    Ok(())
}

impl fmt::Display for RequestFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotDownload => "only downloads are allowed",
            Self::Method => "the method is not allowed",
            Self::Path => "the path is not allowed",
            Self::AmbiguousPath => "the path is ambiguous",
            Self::Upgrade => "upgrades are not allowed",
            Self::Override => "a header overrides the method or path",
        })
    }
}
