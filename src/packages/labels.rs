//! Says in each record which package a request was for.

use futures_util::future::BoxFuture;
use hyper::StatusCode;
use outgate_matcher::Target;
use outgate_packages::request::{Subject, is_metadata};
use outgate_packages::{Index, Name, Release};
use outgate_proxy::{Exchange, Hook, OriginReply, Package, Refusal};
use url::Url;

use super::hosts::MarkedHosts;

/// The hook of a policy that has registries and no package rules. It refuses and changes nothing.
pub(super) struct Labels {
    pub(super) hosts: MarkedHosts,
    pub(super) indexes: Vec<Index>,
}

impl Hook for Labels {
    fn covers(&self, target: &Target) -> bool {
        !self.hosts.kinds_of(target).is_empty()
    }

    fn answer<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
    ) -> BoxFuture<'a, Result<OriginReply, Refusal>> {
        Box::pin(async move {
            let Ok(url) = Url::parse(&exchange.url()) else {
                return exchange.pass_on().await;
            };
            let kinds = self.hosts.kinds_of(exchange.target());
            match Subject::of(&url, &kinds, &self.indexes) {
                Subject::File(release) => return pass_file_on(exchange, &url, &release).await,
                // Away from an index, any path might be taken for one of npm's listings.
                Subject::Listing { name, index } if self.is_index(&index) => {
                    exchange.set_package(of_name(&name));
                }
                _ => {}
            }
            exchange.pass_on().await
        })
    }
}

impl Labels {
    fn is_index(&self, url: &Url) -> bool {
        self.indexes.iter().any(|index| index.url() == url)
    }
}

/// Passes on the request for a file, and notes whether the client got it.
pub(super) async fn pass_file_on(
    exchange: &mut Exchange<'_>,
    url: &Url,
    release: &Release,
) -> Result<OriginReply, Refusal> {
    let mut package = of_release(release);
    exchange.set_package(package.clone());
    let asks_for_contents = exchange.request().method == "GET" && !is_metadata(url);
    let reply = exchange.pass_on().await?;
    // A redirect counts, because it may lead to a host that is not inspected.
    package.is_downloaded = asks_for_contents && reply.status() < StatusCode::BAD_REQUEST;
    exchange.set_package(package);
    Ok(reply)
}

pub(super) fn of_name(name: &Name) -> Package {
    Package::new(name.package_url(), name.to_string())
}

pub(super) fn of_release(release: &Release) -> Package {
    Package::new(release.package_url(), release.to_string())
}
