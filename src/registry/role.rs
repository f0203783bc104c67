//! What a setting means to outgate.

use super::urls;

/// The meaning of one entry in a manager's settings.
#[derive(PartialEq, Eq)]
pub(crate) enum Role {
    /// It is nothing of the below. It may still hold a URL with a login in it.
    Plain,
    /// It holds the URL of a registry.
    Registry,
    /// It holds the URL of a page of links to packages, which is no index.
    Links,
    /// It holds the URL of the manager's other downloads, such as interpreters.
    Toolchains,
    /// It is a secret that the manager may send with a download.
    Login(Login),
    /// It is a secret that no download needs, such as a key for signing or publishing.
    Secret,
    /// It sends the manager's traffic through a proxy.
    Proxy(Traffic, String),
    /// It belongs to a proxy's description, and has no meaning alone.
    PartOfProxy,
    /// It lists hosts that are reached without the proxy, as `no_proxy` does.
    NoProxy(String),
    /// It makes the manager trust more root certificates.
    Roots(Roots),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Login {
    pub(crate) audience: Audience,
    pub(crate) encoding: Encoding,
}

/// Whom a login is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Audience {
    /// The host of this URL.
    Url(String),
    /// The host of this URL, and the others that the manager's trial reached.
    UrlAndItsFiles(String),
    /// The host with this name, on whichever port the manager uses.
    Machine(String),
    /// The registry that the manager uses when its settings name none.
    DefaultRegistry,
    /// The user's settings do not say.
    Unknown,
}

/// How a setting holds its secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Plain,
    Base64,
    /// As `USER:PASSWORD`, or as a token if it has no colon.
    Pair,
    /// The same, and percent-encoded.
    AsInUrl,
    /// Under a key that outgate does not use.
    Encrypted,
}

/// What a proxy carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    Http,
    Https,
    /// Whatever has no proxy of its own.
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Roots {
    /// The path of a file of PEM certificates, or of a folder of them.
    Path(String),
    /// The certificates themselves, in PEM form.
    Inline(String),
    JavaStore {
        path: String,
        password: Option<String>,
    },
}

impl Role {
    /// Whether the manager downloads from the hosts that the setting names.
    pub(crate) fn names_hosts(&self) -> bool {
        matches!(self, Self::Registry | Self::Links | Self::Toolchains)
    }

    pub(super) fn login(audience: Audience) -> Self {
        Self::encoded_login(audience, Encoding::Plain)
    }

    pub(super) fn encoded_login(audience: Audience, encoding: Encoding) -> Self {
        Self::Login(Login { audience, encoding })
    }
}

impl Audience {
    /// The host as the settings write it, if they do.
    pub(crate) fn host(&self) -> Option<String> {
        match self {
            Self::Url(url) | Self::UrlAndItsFiles(url) => {
                Some(urls::find(url).first()?.host().to_owned())
            }
            Self::Machine(name) => Some(name.clone()),
            Self::DefaultRegistry | Self::Unknown => None,
        }
    }

    pub(super) fn url_or_unknown(url: Option<String>) -> Self {
        url.map_or(Self::Unknown, Self::Url)
    }

    pub(super) fn url_or_default(url: Option<String>) -> Self {
        url.map_or(Self::DefaultRegistry, Self::Url)
    }
}
